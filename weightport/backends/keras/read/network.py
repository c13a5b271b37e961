"""A Keras model in one form, whichever version wrote it and whether it is a file or live."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from weightport.backends.keras.order import depths
from weightport.errors import WeightportError
from weightport.ir.shapes import Ints, Shape
from weightport.ir.weights import Weight

ALL = -1  # as an index: a step's results as it gives them, be that one tensor or several


class Refusal(WeightportError):
    """One layer cannot be expressed exactly. The walk gathers these into one `UnsupportedError`."""


@dataclass(frozen=True)
class Slot:
    """A weight that a layer needs. `statistic` ones are never trained, which decides their place in a legacy file."""

    shape: Ints
    statistic: bool


@dataclass(eq=False)
class Layer:
    """A layer, an op or a nested model. The walk finds its `slots`, and a weight file fills `stored` to match.

    A model has a `body`. Live code has a `trace`, which gives the body for some arguments. A layer that is passed to
    another, as an activation or to a wrapper, stands in that one's `config`.
    """

    name: str
    kind: str
    config: dict[str, Any] = field(default_factory=dict)
    is_op: bool = False
    trainable: bool = True
    policy: str = "float32"
    body: "Network | None" = None
    trace: "Callable[[tuple[Any, ...], dict[str, Any]], Network] | None" = None
    refusal: str | None = None
    label: str | None = None  # what to call it, where `name` is only a serial number; "" has no name at all
    slots: list[Slot] = field(default_factory=list)
    stored: list[Weight] | None = None

    @property
    def parts(self) -> dict[str, "Layer"]:
        return {key: value for key, value in self.config.items() if isinstance(value, Layer)}

    @property
    def calls(self) -> int:
        return 1 + (self.body.calls if self.body else sum(part.calls for part in self.parts.values()))


@dataclass(eq=False)
class Step:
    """One call of a layer. Its arguments are plain data, with a `Ref` for each tensor."""

    layer: Layer
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def parents(self) -> list["Step"]:
        return [leaf.step for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, Ref)]


@dataclass(frozen=True)
class Ref:
    """One result of a step. Only some files record its shape."""

    step: Step
    index: int = 0
    shape: Shape | None = None


@dataclass(eq=False)
class Network:
    """`layers` are in Keras' order, by which weights are bound. `structure` is what the model returns."""

    layers: list[Layer]
    inputs: list[Step]
    structure: Any
    traced: bool = False
    calls: int = 0  # how many layers a saved model calls, those of nested models included

    @property
    def outputs(self) -> list[Any]:
        return list(leaves(self.structure))

    def schedule(self) -> list[Step]:
        """The steps that the outputs need, each after its parents, and a branch at a time where that is possible."""
        order: list[Step] = []
        parents: dict[Step, list[Step]] = {}
        done: set[Step] = set()
        pending = [(output.step, False) for output in reversed(self.outputs) if isinstance(output, Ref)]
        while pending:
            step, ready = pending.pop()
            if ready:
                order.append(step)
                done.add(step)
            elif step not in parents:
                parents[step] = step.parents
                pending += [(step, True), *((parent, False) for parent in reversed(parents[step]))]
            elif step not in done:
                raise WeightportError(f"Layer {step.layer.name!r} reads its own result. Check that the file is whole.")
        if self.traced or max(Counter(step.layer for step in order).values(), default=1) == 1:
            return order
        # The calls of a shared layer are told apart by counting them, so they have to come in Keras' own order.
        depth = depths(order, parents.__getitem__, lambda step: step.layer)
        return sorted(depth, key=lambda step: -depth[step])


def chain(layers: list[Layer], entry: Layer) -> Network:
    """A Sequential."""
    steps = [Step(entry)]
    for layer in layers:
        steps.append(Step(layer, (Ref(steps[-1], ALL),)))
    return Network(layers, steps[:1], Ref(steps[-1], ALL), calls=sum(layer.calls for layer in layers))


def leaves(data: Any) -> Iterator[Any]:
    """What nested lists and dicts hold, in Keras' order: a dict by its keys."""
    if isinstance(data, dict):
        data = [data[key] for key in sorted(data)]
    elif isinstance(data, slice):
        data = [data.start, data.stop, data.step]
    if isinstance(data, list | tuple):
        for item in data:
            yield from leaves(item)
    else:
        yield data


def replace_leaves(data: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(data, dict):
        return {key: replace_leaves(data[key], function) for key in sorted(data)}
    if isinstance(data, list | tuple):
        return [replace_leaves(item, function) for item in data]
    if isinstance(data, slice):
        return slice(*replace_leaves((data.start, data.stop, data.step), function))
    return function(data)
