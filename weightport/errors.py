"""The errors that weightport raises on purpose."""

import importlib.util
from collections.abc import Sequence


class WeightportError(Exception):
    """Bad usage or input. The message says what is wrong, where, and what to do."""


class ShapeError(WeightportError):
    """An op was given tensors or arguments that do not fit."""


class MisfitError(WeightportError):
    """A file's weights are those of another network."""


class UnsupportedError(WeightportError):
    """Parts of a model cannot be expressed exactly. `problems` pairs each layer's name with the reason."""

    def __init__(self, problems: Sequence[tuple[str, str]]) -> None:
        self.problems = list(problems)
        count = f"{len(self.problems)} layer{'s' * (len(self.problems) != 1)}"
        lines = [f"  {name!r}: {reason}" for name, reason in self.problems]
        super().__init__("\n".join([f"{count} cannot be converted exactly:", *lines]))


_EXTRAS = {"torch": "torch", "torchvision": "torch", "keras": "keras", "tensorflow": "keras", "tf_keras": "keras2"}
_NEEDS = {"keras": "keras tensorflow"}  # Keras does not bring a backend


def require(package: str, purpose: str, otherwise: str = "") -> None:
    """Refuse unless a framework is installed, without importing it."""
    if importlib.util.find_spec(package) is None:
        raise WeightportError(
            f"{purpose} needs {package}, which is not installed. Run `pip install {_NEEDS.get(package, package)}`, "
            f"or install weightport with its [{_EXTRAS.get(package, 'all')}] extra{otherwise and ', or ' + otherwise}."
        )
