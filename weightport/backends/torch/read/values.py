"""What the tensors of a traced module become: views of the IR's tensors, or values that no input affects."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from weightport.backends.torch.read.checkpoint import to_array
from weightport.ir.shapes import Ints, invert, permute
from weightport.ir.tensor import Tensor
from weightport.ir.weights import Weight

BATCH = 2**61 - 1  # stands for the free batch size. As it is prime, it shows in every product that it is part of


class Refusal(Exception):
    """One op cannot be expressed exactly. The message continues the op's name."""


def refuse_unless(condition: object, reason: str) -> None:
    if not condition:
        raise Refusal(reason)


def _size(size: Any) -> int:
    if isinstance(size, int):
        return size
    factor, rest = size.node.expr.as_coeff_Mul()
    is_batch = rest.is_Symbol and size.node.has_hint()
    refuse_unless(factor.is_Integer and (rest == 1 or is_batch), "gives a size that is no multiple of the batch size")
    return int(factor) * (BATCH if is_batch else 1)


def traced_shape(example: Any) -> Ints:
    """The shape of a tensor in the trace, with `BATCH` for the batch size."""
    return tuple(map(_size, example.shape))


def batch_dim(shape: Ints) -> int | None:
    dims = [dim for dim, size in enumerate(shape) if size and size % BATCH == 0]
    refuse_unless(len(dims) <= 1, "pairs the samples of a batch with each other")
    return dims[0] if dims else None


@dataclass(frozen=True)
class View:
    """A torch tensor as a rearrangement of an IR tensor, which is not carried out until an op needs it.

    `axes` has, for each torch dimension, the IR's axes that merge into it; a dimension of size 1 may have none.
    `batch` is the size of the IR's axis 0. `narrow` is the same before `expand`, for ops that broadcast by themselves.
    """

    tensor: Tensor
    axes: tuple[Ints, ...]
    batch: int
    narrow: "View | None" = None
    forms: dict[Ints, "View"] = field(default_factory=dict, compare=False)  # arrangements made so far, by order

    @staticmethod
    def of(tensor: Tensor, order: Ints, batch: int) -> "View":
        """The view whose dimensions, taken in `order`, are the tensor's axes."""
        return View(tensor, tuple((axis,) for axis in invert(order)), batch)

    @property
    def sizes(self) -> Ints:
        """The sizes of the IR's axes."""
        return (self.batch, *(size or 1 for size in self.tensor.shape[1:]))

    @property
    def shape(self) -> Ints:
        sizes = self.sizes
        return tuple(math.prod(permute(sizes, group)) for group in self.axes)

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def batch_dim(self) -> int:
        return next(dim for dim, group in enumerate(self.axes) if 0 in group)

    @property
    def is_plain(self) -> bool:
        """Whether dimensions and axes pair up one to one."""
        return self.rank == len(self.tensor.shape) and all(len(group) == 1 for group in self.axes)

    @property
    def order(self) -> Ints:
        """The transposition from a plain view to its tensor."""
        return invert(tuple(axis for (axis,) in self.axes))

    def axis(self, dim: int) -> int:
        """The IR's axis for a dimension of a plain view, along which an op is to work."""
        (axis,) = self.axes[dim]
        refuse_unless(axis, "works across the samples of a batch")
        return axis

    def holding(self, tensor: Tensor) -> "View":
        return View(tensor, self.axes, self.batch)

    def regrouped(self, axes: tuple[Ints, ...]) -> "View":
        return View(self.tensor, axes, self.batch)


@dataclass(frozen=True)
class Static:
    """A parameter, a buffer, a constant, or something computed from those alone.

    `name` is its attribute's path. Equal `key`s mean the same weights. `folded` names the trainable parameters that
    went into it by arithmetic, which the converted model does not repeat.
    """

    value: Any
    weight: Weight
    name: str = ""
    key: object = field(default_factory=object)
    is_parameter: bool = False
    trainable: bool = False
    folded: frozenset[str] = frozenset()

    @staticmethod
    def of(value: Any, origin: str | None = None, **details: Any) -> "Static":
        return Static(value, Weight(tuple(value.shape), partial(to_array, value), origin), **details)

    @staticmethod
    def computed(value: Any, sources: Iterable["Static"]) -> "Static":
        """The result of arithmetic, which is a parameter in its own right if a trainable one went into it."""
        names = frozenset(name for x in sources if x.trainable for name in x.folded or [x.name])
        return Static.of(
            value, name=min(names, default=""), is_parameter=bool(names), trainable=bool(names), folded=names
        )

    @property
    def shape(self) -> Ints:
        return self.weight.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def moved(self, move: Any, label: object) -> "Static":
        """After a function of a torch tensor that only moves or picks values. The weight keeps its origin."""
        import torch

        value = move(self.value)
        weight = self.weight.then(lambda array: move(torch.from_numpy(array.copy())).numpy(), tuple(value.shape))
        return replace(self, value=value, weight=weight, key=(self.key, label))

    def transposed(self, order: Ints) -> "Static":
        value, weight = self.value.permute(order), self.weight.transpose(order)
        return (
            self if list(order) == sorted(order) else replace(self, value=value, weight=weight, key=(self.key, order))
        )

    def reshaped(self, shape: Ints) -> "Static":
        value, weight = self.value.reshape(shape), self.weight.reshape(shape)
        return self if shape == self.shape else replace(self, value=value, weight=weight, key=(self.key, "as", shape))


Value = View | Static
Operand = View | Static | float
