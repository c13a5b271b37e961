"""What a layer's reader works with: the tensors that it is given, and the call that it adds nodes to."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from typing import Any, Literal, TypeVar

from weightport.backends.keras.read.network import Layer, Refusal, Slot
from weightport.ir import ops
from weightport.ir.shapes import Ints, Shape, channels_last, expect, identity, invert, permute
from weightport.ir.tensor import Frame, Tensor, apply, constant
from weightport.ir.weights import Array, Weight

DataFormat = Literal["channels_last", "channels_first", None]
Reader = Callable[..., Any]
F = TypeVar("F", bound=Reader)

LAYERS: dict[str, Reader] = {}
OPERATIONS: dict[str, Reader] = {}


def reads(layers: str = "", operations: str = "") -> Callable[[F], F]:
    """Register the reader of some layer classes and `keras.ops` classes. `Conv#D` stands for 1D, 2D and 3D."""

    def register(function: F) -> F:
        LAYERS.update({name.replace("#", n): function for name in layers.split() for n in "123"})
        OPERATIONS.update(dict.fromkeys(operations.split(), function))
        return function

    return register


@dataclass(frozen=True, repr=False)
class Value:
    """A tensor of the Keras model. `layout` transposes it to `tensor`, which is how a channels-first model needs no
    transposes. `entry` is the number of the model's input, as long as nothing has fixed that one's layout."""

    tensor: Tensor
    layout: Ints
    entry: int | None = None

    @staticmethod
    def of(tensor: Tensor) -> "Value":
        return Value(tensor, identity(len(tensor.shape)))

    @property
    def shape(self) -> Shape:
        return permute(self.tensor.shape, invert(self.layout))

    @property
    def rank(self) -> int:
        return len(self.layout)

    def axis(self, axis: int) -> int:
        """Where `tensor` has one of this value's axes."""
        return self.layout.index(positive(axis, self.rank))

    def __repr__(self) -> str:
        return f"<tensor {list(self.shape)}>"


Operand = Value | Array


def positive(axis: int, rank: int) -> int:
    expect(-rank <= axis < rank, f"axis {axis} is not among the {rank} axes")
    return axis % rank


def positives(axes: int | Ints, rank: int) -> Ints:
    return tuple(positive(axis, rank) for axis in ((axes,) if isinstance(axes, int) else axes))


def per_axis(size: int | Ints, count: int) -> Ints:
    sizes = (size,) * count if isinstance(size, int) else size
    expect(len(sizes) == count, f"needs {count} sizes, got {list(sizes)}")
    return sizes


@dataclass
class Reading:
    """What one walk over a model knows and finds."""

    version: str
    theano: bool | None  # None where a Keras 1 file does not say
    batch: int | None = None  # the batch size that the model fixes, which the graph leaves free
    wishes: dict[int, Ints] = field(default_factory=dict)  # the layout in which each input is first needed
    lacked_values: bool = False
    notes: dict[str, list[str]] = field(default_factory=dict)  # with the layers that each is about
    problems: dict[str, str] = field(default_factory=dict)
    calls: Counter[Layer] = field(default_factory=Counter)
    rows: dict[Tensor, Fraction] = field(
        default_factory=dict
    )  # for each sample, where a reshape changed the first axis
    nodes: int = 0

    @property
    def major(self) -> int:
        return int(self.version[0])

    @property
    def before_2_4(self) -> bool:
        return bool(re.match(r"1|2\.[0-3]\.", self.version))


@dataclass
class Call:
    """One call of a layer. `training` is what the model fixes it to, and `invoke` calls a layer inside this one."""

    reading: Reading
    layer: Layer
    kind: str
    is_op: bool
    path: str
    frame: Frame | None
    trainable: bool
    training: bool | None
    invoke: Callable[[Layer, Value], Any]
    made: dict[Tensor, str | None] = field(default_factory=dict)
    slots: list[Slot] = field(default_factory=list)

    @property
    def dimensions(self) -> int:
        """The number in the name of a class such as `Conv2D`."""
        match = re.search("([123])D", self.kind)
        assert match
        return int(match[1])

    def note(self, message: str) -> None:
        self.reading.notes.setdefault(message, []).append(self.path)

    def weight(self, shape: Ints, statistic: bool = False) -> Weight:
        """The layer's next variable. It is looked up when it is read, so a file can be bound after the walk."""
        expect(all(n > 0 for n in shape), f"a weight cannot have the shape {list(shape)}")
        position = len(self.slots)
        self.slots.append(Slot(shape, statistic))
        return Weight(shape, partial(_read, self.layer, position), f"{self.path}:{position}")

    def node(
        self, op: ops.Op, *inputs: Tensor, weights: Mapping[str, Weight] | None = None, part: str | None = None
    ) -> Tensor:
        """Add a node. One with weights is tied to the same one in the layer's other calls."""
        tie = (self.layer, len(self.slots)) if weights else None
        tensor = apply(
            op, *inputs, name=self.layer.name, frame=self.frame, weights=weights, trainable=self.trainable or not tie
        )
        tensor.tie = tie
        self.reading.rows.update((tensor, self.reading.rows[x]) for x in inputs if x in self.reading.rows)
        self.made[tensor] = part
        return tensor

    def constant(self, array: Array) -> Tensor:
        tensor = constant(array, frame=self.frame)
        self.made[tensor] = "constant"
        return tensor

    def parameter(self, shape: Ints, part: str | None = None) -> Tensor:
        return self.node(ops.Parameter(shape), weights={"value": self.weight(shape)}, part=part)

    def each(self, op: ops.Op, x: Value, weights: Mapping[str, Weight] | None = None, part: str | None = None) -> Value:
        """Apply an op that leaves every axis in its place."""
        return replace(x, tensor=self.node(op, x.tensor, weights=weights, part=part))

    def arranged(self, x: Value, layout: Ints | None = None) -> Value:
        """The same value, held in another layout: by default as Keras has it."""
        layout = identity(x.rank) if layout is None else layout
        if layout == x.layout:
            return x
        tensor, permutation = x.tensor, permute(invert(x.layout), layout)
        if isinstance(earlier := tensor.op, ops.Transpose):
            tensor, permutation = tensor.inputs[0], permute(earlier.permutation, permutation)
        return Value(
            tensor if permutation == identity(x.rank) else self.node(ops.Transpose(permutation), tensor), layout
        )

    def along(self, x: Value, axis: int) -> Value:
        """The same value, held with this axis last."""
        axis = positive(axis, x.rank)
        return self._settled(x, (*(other for other in x.layout if other != axis), axis))

    def image(self, x: Value, data_format: DataFormat, dimensions: int | None = None) -> Value:
        """The same value, held channels-last."""
        dimensions = dimensions or self.dimensions
        if x.rank != dimensions + 2:
            raise Refusal(f"takes a batch with {dimensions} spatial axes and channels, got the shape {list(x.shape)}")
        return self._settled(x, channels_last(x.rank) if data_format == "channels_first" else identity(x.rank))

    def _settled(self, x: Value, layout: Ints) -> Value:
        if x.entry is not None and layout in (identity(x.rank), channels_last(x.rank)):
            self.reading.wishes.setdefault(x.entry, layout)
        return replace(self.arranged(x, layout), entry=None)


def _read(layer: Layer, position: int) -> Array:
    assert layer.stored is not None
    return layer.stored[position].read()
