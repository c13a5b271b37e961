"""Parity of the whole zoo on a GPU, as the table for docs/gpu.md: `python -m tools.gpu_parity [NETWORK]...`

Each version of each network gets calibrated weights and is converted to the other framework. The result runs on the
GPU, and is compared with the source on the GPU and on the CPU. Nothing is downloaded, and Keras runs on its PyTorch
backend unless KERAS_BACKEND names another, so TensorFlow is not needed.
"""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import click

from weightport.backends import emitter
from weightport.backends.runner import Device
from weightport.errors import WeightportError
from weightport.ir.model import Framework
from weightport.sources import load_source
from weightport.specs import NETWORKS
from weightport.verification import Report, Verifier

DIRECTIONS: tuple[tuple[Framework, Framework], ...] = (("keras", "torch"), ("torch", "keras"))


def compare(names: Sequence[str], device: Device) -> Iterator[tuple[str, list[Report]]]:
    """For each conversion, its reports against the source on `device` and on the CPU. Workers serve many networks."""
    for source, target in DIRECTIONS:
        wanted = [name for name in names if source in NETWORKS[name].versions]
        with ExitStack() as stack:
            places: list[Device] = list(dict.fromkeys((device, "cpu"))) if wanted else []
            verifiers = [stack.enter_context(Verifier(source, target, device, place)) for place in places]
            for name in wanted:
                model = load_source(name, source, "random")
                emitted = emitter(target).emit(model)
                with tempfile.TemporaryDirectory() as folder:
                    emitted.write(Path(folder))
                    reports = [verifier.check(model, emitted, Path(folder)) for verifier in verifiers]
                yield f"`{name}` | {source} → {target}", reports


def _cell(report: Report) -> str:
    return f"{report.error:.1e}" + (f" ({report.verdict.lower()}: {report.cause})" if report.cause else "")


@click.command(help=__doc__)
@click.argument("names", metavar="[NETWORK]...", nargs=-1, type=click.Choice(list(NETWORKS)))
@click.option("--device", type=click.Choice(["cuda", "cpu"]), default="cuda", help="cpu tries the tool without a GPU.")
def main(names: tuple[str, ...], device: Device) -> None:
    os.environ.setdefault("KERAS_BACKEND", "torch")
    columns = ["GPU against GPU", "GPU against CPU"] if device == "cuda" else ["CPU against CPU"]
    reports: list[Report] = []
    try:
        for row, found in compare(names or list(NETWORKS), device):
            if not reports:
                click.echo(f"| Network | Direction | {' | '.join(columns)} |\n{'|---' * (2 + len(columns))}|")
            click.echo(f"| {row} | {' | '.join(map(_cell, found))} |")
            reports += found
    except WeightportError as error:
        raise click.UsageError(str(error)) from None
    engines = sorted({party.ran_on for report in reports for party in (report.source, report.converted)})
    click.echo(f"\n{sum(map(bool, reports))} of {len(reports)} comparisons passed. Ran on: {'; '.join(engines)}.")
    sys.exit(0 if all(reports) else 1)


if __name__ == "__main__":
    main()
