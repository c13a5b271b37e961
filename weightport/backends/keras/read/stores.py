"""The two ways in which Keras lays out weights in HDF5."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from weightport.backends.keras.read.hdf5 import damaged, texts
from weightport.ir.weights import Weight
from weightport.limits import MAX_NESTING, check_limit

LAYER_GROUPS = ("layers", "_layer_checkpoint_dependencies", "_pipeline_layers")  # the second is Keras 2.13's and 2.14's
_KERAS_1_KERNEL = re.compile(r"_W(?:_[0-9]+)?(:0)?$")
_NUMBERED = re.compile(r"(.*?)(?:_([0-9]{1,9}))?", re.DOTALL)


@dataclass(frozen=True)
class Listed:
    """A legacy file: the layers that have weights, in order, each with its name and its named tensors."""

    shown: str
    layers: list[tuple[str, list[tuple[str, Weight]]]]

    @property
    def keras_1_backend(self) -> str | None:
        """Keras 1 stored each kernel under its variable's name, `conv_W`, to which only TensorFlow adds `:0`."""
        names = (name for _, tensors in self.layers for name, _ in tensors)
        kernel = next(filter(None, map(_KERAS_1_KERNEL.search, names)), None)
        return None if kernel is None else "tensorflow" if kernel[1] else "theano"


@dataclass
class Grouped:
    """A `.weights.h5`, or one layer in it: a tree that numbers the layers of a class. No branch is empty."""

    shown: str
    path: str = ""
    variables: dict[int, Weight] = field(default_factory=dict)
    children: dict[str, "Grouped"] = field(default_factory=dict)
    name: str | None = None

    @property
    def tensors(self) -> list[Weight]:
        return [self.variables[number] for number in sorted(self.variables)]

    def by_class(self) -> dict[str, list["Grouped"]]:
        """This model's layers, by class in snake case and then in order."""
        numbered = []
        for container in LAYER_GROUPS:
            for key, group in self.children[container].children.items() if container in self.children else ():
                match = _NUMBERED.fullmatch(key)
                assert match
                numbered.append((match[1], int(match[2] or 0), group))
        classes: dict[str, list[Grouped]] = {}
        for kind, _, group in sorted(numbered, key=lambda entry: entry[:2]):
            classes.setdefault(kind, []).append(group)
        return classes

    def filled(self) -> list["Grouped"]:
        """The groups at or below this one that hold variables."""
        below = [group for child in self.children.values() for group in child.filled()]
        return [self, *below] if self.variables else below


Store = Listed | Grouped


def _names(file: Any, group: str, key: str) -> list[str]:
    """A list of names, which is split over several attributes where it is long."""
    if (names := texts(file, group, key)) is not None:
        return names
    parts = itertools.takewhile(bool, (texts(file, group, f"{key}{i}") for i in itertools.count()))
    return [name for part in parts for name in part or ()]


def listed(file: Any, prefix: str, found: dict[str, Weight], shown: str) -> Listed:
    """The layers of the legacy group at `prefix`."""
    holders = {path[: match.start()] for path in found for match in re.finditer("/", path)}
    layers = []
    for name in [*_names(file, prefix, "layer_names"), "top_level_model_weights"]:
        if (group := prefix + name.strip("/")) not in holders:
            continue  # whether it should have had weights is for the model to say
        names = _names(file, group, "weight_names")
        paths = [f"{group}/{weight}" for weight in names]
        if missing := [path for path in paths if path not in found]:
            raise damaged(shown, f"it lists {missing[0]!r} but does not hold it")
        if names:
            layers.append((name, [(weight, found[path]) for weight, path in zip(names, paths, strict=True)]))
    return Listed(shown, layers)


def grouped(found: Iterable[tuple[str, Weight]], shown: str) -> Grouped:
    """The tree of the variables of a model and its layers, without those of its optimizer and metrics."""
    root = Grouped(shown)
    for path, weight in found:
        *parents, holder, number = ["", *re.split(r"[/\\]", path)]  # on Windows, Keras 2 wrote backslashes
        if holder != "vars" or not re.fullmatch("[0-9]{1,9}", number):
            continue
        if any(part.lstrip("_").startswith(("optimizer", "metrics", "compile", "loss_tracker")) for part in parents):
            continue
        check_limit(f"The nesting of groups in {shown}", len(parents), 2 * MAX_NESTING)
        group = root
        for part in parents[1:]:
            if part not in group.children:
                group.children[part] = Grouped(shown, f"{group.path}/{part}".lstrip("/"))
            group = group.children[part]
        group.variables[int(number)] = weight
    return root
