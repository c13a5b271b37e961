"""How Keras orders and names the layers in a weight file."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def snake_case(name: str) -> str:
    """A class's name as Keras writes it in a weight file: `ReLU` is `re_lu`."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", re.sub(r"\W+", "", name)).lower()


def depths(
    steps: Sequence[T], inputs_of: Callable[[T], Iterable[T]], layer_of: Callable[[T], Hashable]
) -> dict[T, int]:
    """How far from the outputs Keras puts each of these calls, which come after their inputs."""
    found: dict[T, int] = {}
    deepest: dict[Hashable, int] = {}
    for step in reversed(steps):
        found[step] = deepest[layer_of(step)] = max(found.get(step, 0), deepest.get(layer_of(step), 0))
        for parent in inputs_of(step):
            found[parent] = max(found.get(parent, 0), found[step] + 1)
    return found


def call_order(
    outputs: Sequence[T], inputs_of: Callable[[T], Iterable[T]], layer_of: Callable[[T], Hashable]
) -> list[T]:
    """The first call of each layer, in the order of `model.layers`: deepest first, then as a walk meets them."""
    met: dict[Hashable, T] = {}
    finished: list[T] = []
    seen: set[T] = set()
    stack = [(output, False) for output in reversed(outputs)]
    while stack:
        step, done = stack.pop()
        if done:
            finished.append(step)
        elif step not in seen:
            seen.add(step)
            met.setdefault(layer_of(step), step)
            stack += [(step, True), *((parent, False) for parent in reversed(list(inputs_of(step))))]
    depth = depths(finished, inputs_of, layer_of)
    layer_depths = {layer_of(step): depth[step] for step in reversed(finished)}
    return [met[layer] for layer in sorted(met, key=lambda layer: -layer_depths[layer])]
