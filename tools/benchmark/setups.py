"""What has to exist before anything is timed: the peers' environments and the models' files."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tools.benchmark.measure import ENVIRONMENT

SCRIPTS = Path(__file__).parent / "scripts"
WEIGHTPORT = [sys.executable, "-m", "weightport"]

PEERS = {
    "onnx": ["tf2onnx==1.17.*", "onnx2torch==1.5.15", "tensorflow", "torch", "torchvision"],
    # nobuco needs Keras 2, and so Python 3.11.
    "nobuco": ["nobuco==0.17.*", "tensorflow==2.15.*", "tensorflow-addons", "torch", "torchvision", "safetensors"],
}


@dataclass(frozen=True)
class Subject:
    """`keras` and `torch` name the stock classes, if there are any. A `heavy` one is spared the ONNX route."""

    name: str
    keras: str | None
    torch: str | None
    in_zoo: bool = True
    heavy: bool = False

    def has(self, framework):
        return bool(getattr(self, framework)) or not (self.keras or self.torch)


_BEYOND_THE_ZOO = {
    "nasnet_large": Subject("nasnet_large", "NASNetLarge", None, in_zoo=False, heavy=True),
    "convnext_xlarge": Subject("convnext_xlarge", "ConvNeXtXLarge", None, in_zoo=False, heavy=True),
}


def subjects(names):
    """Models by name. `zoo` stands for each network that torchvision has a class for."""
    from weightport.specs import NETWORKS

    known = dict(_BEYOND_THE_ZOO)
    for name, network in NETWORKS.items():
        stock = {framework: version.stock for framework, version in network.versions.items()}
        keras, torch = ((stock.get(key) or "").rpartition(":")[2] or None for key in ("keras", "torch"))
        known[name] = Subject(name, keras, torch, heavy=name.startswith(("vgg", "alexnet")))
    zoo = [name for name, subject in known.items() if subject.torch]
    wanted = [each for name in names for each in (zoo if name == "zoo" else [name])]
    if unknown := set(wanted) - known.keys():
        sys.exit(f"Unknown models {sorted(unknown)}. Choose from zoo, {', '.join(known)}.")
    return [known[name] for name in wanted]


def run(*command):
    """An untimed step, whose output must not end up among the tables."""
    subprocess.run(list(map(str, command)), env=ENVIRONMENT, stdout=sys.stderr, check=True)


def peer_python(name, home):
    """A peer's interpreter, in an environment of its own that is installed from PyPI the first time."""
    python, done, wanted = home / name / "bin" / "python", home / name / "requirements.txt", "\n".join(PEERS[name])
    if not done.is_file() or done.read_text() != wanted:
        run(sys.executable, "-m", "venv", home / name)
        run(python, "-m", "pip", "install", "--quiet", *PEERS[name])
        done.write_text(wanted)
    return python


def source_files(subject, framework, work):
    """The folder with a model's files, which its own framework writes the first time."""
    folder = work / subject.name / framework
    if not (folder / "done").exists():
        folder.mkdir(parents=True, exist_ok=True)
        run(
            sys.executable,
            SCRIPTS / "make_source.py",
            framework,
            subject.name,
            getattr(subject, framework) or "",
            folder,
        )
        (folder / "done").touch()
    return folder


def source_arguments(subject, framework, work, weights="model.safetensors"):
    """SOURCE and its options, as a user with those files would give them."""
    folder = source_files(subject, framework, work)
    if framework == "keras":
        return [folder / "model.keras"]
    settings = ["--set", "transform_input=false"] if subject.torch in ("inception_v3", "googlenet") else []
    return [subject.name, "--from", "torch", "--weights", folder / weights, *settings]
