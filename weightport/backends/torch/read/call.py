"""What the reader of one op works with, and the table of those readers."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from weightport.backends.torch.layout import from_torch
from weightport.backends.torch.read import views
from weightport.backends.torch.read.checkpoint import to_array
from weightport.backends.torch.read.modules import Watch
from weightport.backends.torch.read.steps import Step
from weightport.backends.torch.read.values import Operand, Refusal, Static, View, refuse_unless, traced_shape
from weightport.ir import ops
from weightport.ir.shapes import Ints, channels_last
from weightport.ir.tensor import Frame, Tensor, apply, constant

Handler = Callable[..., Any]


@dataclass(frozen=True)
class Reader:
    """`handler` takes a `Call`, the op's first argument, and by name the others that it accounts for.

    Only a `sized` one is given arguments that depend on the batch size.
    """

    group: str
    handler: Handler
    takes: frozenset[str]
    sized: bool


READERS: dict[str, Reader] = {}


def reads(group: str, *names: str, sized: bool = False) -> Callable[[Handler], Handler]:
    """Register the reader of some ATen ops. It serves their overloads and their in-place forms too."""

    def register(handler: Handler) -> Handler:
        takes = frozenset(list(inspect.signature(handler).parameters)[2:])
        READERS.update(dict.fromkeys(names, Reader(group, handler, takes, sized)))
        return handler

    return register


@dataclass
class Context:
    """What the calls of one reading share. `remarks` become the model's notes if their tensor is part of it."""

    watch: Watch
    latest: View  # some tensor to take the batch size from
    remarks: list[tuple[Tensor, str]] = field(default_factory=list)
    ties: dict[Tensor, list[Static]] = field(default_factory=dict)


@dataclass(frozen=True)
class Call:
    """One step being read. `name` is its op's, without the mark of an in-place one."""

    context: Context
    step: Step
    name: str

    @property
    def frame(self) -> Frame | None:
        return self.step.visits[-1].frame if self.step.visits else None

    @property
    def module(self) -> Any:
        return self.step.visits[-1].module if self.step.visits else self.context.watch.root

    @property
    def shape(self) -> Ints:
        """The shape of the result, or of the first if there are several."""
        example = self.step.example
        return traced_shape(example[0] if isinstance(example, tuple | list) else example)

    def apply(self, op: ops.Op, *inputs: Tensor | float) -> Tensor:
        tensors = [x if isinstance(x, Tensor) else constant(x, frame=self.frame) for x in inputs]
        return apply(op, *tensors, frame=self.frame)

    def remark(self, tensor: Tensor, text: str) -> None:
        self.context.remarks.append((tensor, text))

    def arranged(self, x: View, order: Ints) -> View:
        if order not in x.forms:
            x.forms[order] = views.arranged(self.apply, x, order)
        return x.forms[order]

    def plain(self, x: View) -> View:
        """With one axis for each dimension, in whatever order needs least work."""
        return x if x.is_plain else self.arranged(x, views.natural_order(x))

    def image(self, x: Any, spatial: int | None = None) -> View:
        """With the channels, PyTorch's dimension 1, last."""
        refuse_unless(isinstance(x, View), "has a weight that is computed from the input")
        refuse_unless(spatial in (None, x.rank - 2), "is given a tensor without a channel dimension")
        return self.arranged(x, channels_last(x.rank))

    def reshaped(self, x: View, shape: Ints) -> View:
        return views.reshaped(self.apply, x, shape)

    def _weighted(self, op: ops.Op, inputs: list[Tensor], given: Mapping[str, Static], name: str | None) -> Tensor:
        shapes = op.weights(*(x.shape for x in inputs))
        weights = {role: from_torch(op, role, x.weight, shapes[role]) for role, x in given.items()}
        learned = [x for role, x in given.items() if role not in ops.STATISTICS]
        trainable = self.step.learns and (not learned or any(x.trainable for x in learned))
        tie = (op.name, *(x.key for x in given.values()))
        tensor = apply(op, *inputs, name=name, frame=self.frame, weights=weights, trainable=trainable, tie=tie)
        self.context.ties[tensor] = learned
        return tensor

    def layer(self, op: ops.Op, x: Tensor, **weights: Any) -> Tensor:
        """Apply an op with weights, given by role and in PyTorch's layout. Absent ones are None."""
        if any(isinstance(weight, View) for weight in weights.values()):
            raise Refusal("has a weight that is computed from the input")
        return self._weighted(op, [x], {role: w for role, w in weights.items() if w is not None}, None)

    def stored(self, x: Static) -> Tensor:
        """A static value as a node."""
        inside = f"{self.step.visits[-1].path}." if self.step.visits else ""
        name = x.name.removeprefix(inside).removesuffix(".weight").replace(".", "_") or None
        if x.is_parameter:
            return self._weighted(ops.Parameter(x.shape), [], {"value": x}, name)
        return constant(to_array(x.value), None if "lifted_tensor" in x.name else name, self.frame)

    def operand(self, x: Operand, order: Ints) -> Tensor | float:
        """An operand, ready to be broadcast against tensors that have their dimensions in `order`."""
        if isinstance(x, View):
            return self.arranged(views.with_rank(x, len(order)), order).tensor
        if not isinstance(x, Static):
            return float(x)
        x = x.reshaped((1,) * (len(order) - x.rank) + x.shape).transposed(order)
        leading = next((axis for axis, size in enumerate(x.shape) if size > 1), x.rank - x.is_parameter)
        return self.stored(x.reshaped(x.shape[leading:]))
