import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import click

from tools.benchmark.measure import Limits
from tools.benchmark.sections import SECTIONS
from tools.benchmark.setups import subjects

MODELS = "lenet,inception_v3,densenet201,nasnet_large,vgg16,convnext_xlarge"
HOME = Path.home() / ".cache" / "weightport-benchmark"
FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


def _machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    parts = [f"{len(os.sched_getaffinity(0))} cores of {processor[1] if processor else platform.machine()}"]
    parts += [f"Python {platform.python_version()}", *(f"{p} {version(p)}" for p in ("torch", "keras", "tensorflow"))]
    return ", ".join(
        [*parts, *(f"{key}={os.environ[key]}" for key in ("OMP_NUM_THREADS", "KERAS_BACKEND") if key in os.environ)]
    )


@click.command(context_settings={"show_default": True})
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--models", default=MODELS, help="Names between commas; `zoo` is all that torchvision has.")
@click.option("--runs", default=5, type=click.IntRange(1), help="Timed rounds, after one that warms up.")
@click.option("--work", default=HOME / "work", type=FOLDER, help="For the models' files, which are kept.")
@click.option("--peers", default=HOME / "peers", type=FOLDER, help="For the peers' environments, about 8 GB each.")
@click.option("--no-peers", is_flag=True, help="Leave out tf2onnx and nobuco.")
@click.option("--timeout", default=300, help="Seconds after which a route is stopped.")
@click.option("--memory", default=14_000, help="Megabytes at which a route is stopped.")
def main(sections, models, runs, work, peers, no_peers, timeout, memory):
    """Print the tables of these sections, or of all, as Markdown. Run it on an idle machine."""
    chosen = subjects(models.split(","))
    work.mkdir(parents=True, exist_ok=True)
    print(f"{_machine()}. Each figure is the median of {runs} rounds, with the smallest and largest.")
    for section in sections or SECTIONS:
        SECTIONS[section](chosen, work, None if no_peers else peers, Limits(runs, timeout, memory))


main()
