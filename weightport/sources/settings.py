"""A spec's settings: its keyword arguments, as the user gives them or as a weights file shows them."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

from weightport.errors import WeightportError
from weightport.ir.graph import Graph
from weightport.ir.shapes import Ints

Settings = dict[str, Any]
Build = Callable[[Settings], Graph]


def defaults(spec: Callable[..., Any]) -> Settings:
    """What can be set. A keyword that `functools.partial` has bound is settled."""
    parameters = inspect.signature(spec).parameters.values()
    bound = getattr(spec, "keywords", {})
    return {p.name: p.default for p in parameters if p.default is not p.empty and p.name not in bound}


def _is_size(value: Any) -> bool:
    return type(value) is int and value > 0


def check(name: str, given: Mapping[str, Any], known: Settings) -> None:
    """Refuse a wrong setting of a network of the zoo. They are all switches, counts or the input's shape."""
    for key, value in given.items():
        if key not in (*known, "input_size"):
            choices = ", ".join(sorted([*known, "input_size"]))
            raise WeightportError(f"{name} has no setting {key!r}. Choose from {choices}.")
        if type(known.get(key)) is bool and type(value) is not bool:
            raise WeightportError(f"The setting {key} is true or false, got {value!r}.")
        if type(known.get(key)) is int and not _is_size(value):
            raise WeightportError(f"The setting {key} is a positive whole number, got {value!r}.")


def with_input_shape(given: Settings, known: Settings, shapes: Sequence[Ints]) -> Settings:
    """Settings in which `input_size`, or a channels-last shape given beside them, has become `input_shape`."""
    settings = dict(given)
    if "input_shape" not in known or "input_size" in known:
        return settings
    stated = [*shapes, *([settings["input_shape"]] if "input_shape" in settings else [])]
    if "input_size" in settings:
        size = settings.pop("input_size")
        sizes = size if isinstance(size, list | tuple) else [size] * (len(known["input_shape"]) - 1)
        stated.append((*sizes, known["input_shape"][-1]))
    if len(stated) > 1:
        raise WeightportError("Give the input's shape once: as --input-shape, --set input_size or --set input_shape.")
    for shape in stated:
        fits = isinstance(shape, list | tuple) and len(shape) == len(known["input_shape"] or shape) > 0
        if not (fits and _is_size(shape[-1]) and all(size is None or _is_size(size) for size in shape)):
            raise WeightportError(f"The input needs positive sizes like those of {known['input_shape']}, got {shape}.")
        settings["input_shape"] = tuple(shape)
    return settings


def _sizes(shapes: Iterable[Ints]) -> Counter[int]:
    """Tensors by their number of values, which is the same in every layout."""
    return Counter(map(math.prod, shapes))


def shown_by(shapes: Sequence[Ints], build: Build, open_settings: Settings) -> Settings | None:
    """The changes to `open_settings` under which a spec has tensors like these, if there are any.

    Switches are tried both ways, and a count at each size that the tensors left over have.
    """
    wanted = _sizes(shapes)
    switches = [key for key, value in open_settings.items() if type(value) is bool]
    counts = [key for key, value in open_settings.items() if type(value) is int]
    for flipped in (chosen for n in range(len(switches) + 1) for chosen in combinations(switches, n)):
        changes = {key: not open_settings[key] for key in flipped}
        try:
            found = _sizes(build(changes).weight_shapes.values())
        except WeightportError:
            continue
        if found == wanted:
            return changes
        spare = wanted - found
        if found.total() == wanted.total():
            sizes = sorted({size for shape in shapes if math.prod(shape) in spare for size in shape if size})
            for attempt in (changes | {key: size} for key in counts for size in sizes[:32]):
                if _sizes(build(attempt).weight_shapes.values()) == wanted:
                    return attempt
    return None
