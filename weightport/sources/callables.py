"""The user's own code, named as `package.module:name` or `file.py:name`."""

import functools
import importlib
import os
import random
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from weightport.errors import WeightportError, require

if TYPE_CHECKING:
    from weightport.ir.model import Framework

_DOTTED = r"[^\W\d]\w*(\.[^\W\d]\w*)*"
_PACKAGES: dict[str, "Framework"] = {"torch": "torch", "keras": "keras", "tf_keras": "keras"}


def is_location(text: str) -> bool:
    return re.fullmatch(rf"(.+\.[pP][yY]|{_DOTTED}):{_DOTTED}", text) is not None


def file_of(location: str) -> Path | None:
    """The file of a `file.py:name`."""
    where = location.rpartition(":")[0]
    return Path(os.path.expanduser(where)).absolute() if where.lower().endswith(".py") else None


def absolute(location: str) -> str:
    """The same location, in a form that holds in any working directory."""
    where, _, name = location.rpartition(":")
    path = file_of(location)
    if path is None and Path(f"{where}.py").is_file():
        path = Path(f"{where}.py").absolute()
    return f"{path}:{name}" if path else location


def framework_of(model: object) -> "Framework | None":
    """The framework of a live model, found without importing one. On its torch backend a Keras model is both."""
    bases = {(base.__module__.partition(".")[0], base.__name__) for base in type(model).__mro__}
    if bases & {("keras", "Layer"), ("tf_keras", "Layer")}:
        return "keras"
    return "torch" if ("torch", "Module") in bases else None


@contextmanager
def users_code(doing: str, kind: type[WeightportError] = WeightportError) -> Iterator[None]:
    """Report a failure in the user's code as bad input, with the line that raised it."""
    try:
        yield
    except WeightportError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name in (*_PACKAGES, "torchvision", "tensorflow"):
            require(error.name, doing)
        last = traceback.extract_tb(error.__traceback__)[-1]
        ours = last.filename.startswith(("<frozen", str(Path(__file__).parent)))
        where = "" if ours else f" ({last.filename}, line {last.lineno})"
        raise kind(f"{doing} failed with {type(error).__name__}: {error}{where}") from error


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise WeightportError(f"There is no file {path}. Check the path.")
    # The file may import its neighbours, as it does when it is run as a script.
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    # Under a name of its own, it cannot displace an installed module or another folder's `model.py`.
    name = "_weightport_" + re.sub(r"\W", "_", str(path.with_suffix("")))
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def resolve(location: str) -> Any:
    """Import what a location names."""
    if not is_location(location):
        raise WeightportError(f"Expected package.module:name or file.py:name, got {location!r}.")
    where, _, name = location.rpartition(":")
    with users_code(f"Importing {where}"):
        if path := file_of(location):
            module = _import_file(path)
        else:
            if os.getcwd() not in sys.path:
                sys.path.append(os.getcwd())
            module = importlib.import_module(where)
        try:
            return functools.reduce(getattr, name.split("."), module)
        except AttributeError:
            raise WeightportError(f"{where} defines no {name!r}. Name a function or class in it.") from None


@contextmanager
def _seeded() -> Iterator[None]:
    """Seed the generators that initialisers draw from, and put the caller's back afterwards."""
    import numpy as np

    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            restore.enter_context(torch.random.fork_rng(devices=[]))
            torch.default_generator.manual_seed(0)
        for package in ("keras", "tf_keras"):
            if package in sys.modules:
                sys.modules[package].utils.set_random_seed(0)
        random.seed(0)
        np.random.seed(0)
        yield


def call(function: Callable[..., Any], settings: Mapping[str, Any], name: str) -> Any:
    """What a function returns. It is seeded, so that every process gets the same weights where it loads none."""
    if not callable(function) or framework_of(function):
        raise WeightportError(
            f"{name} is a {type(function).__name__} object. Name a function or class that returns the model."
        )
    while True:
        imported = _PACKAGES.keys() & sys.modules.keys()
        with _seeded(), users_code(f"Calling {name}"):
            made = function(**settings)
        # A function that is the first to import its framework ran unseeded.
        if imported == _PACKAGES.keys() & sys.modules.keys():
            return made


def build(location: str, settings: Mapping[str, Any]) -> Any:
    """Import and call a location."""
    return call(resolve(location), settings, location)
