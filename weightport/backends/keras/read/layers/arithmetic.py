"""Merging and arithmetic"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from weightport.backends.keras.read.call import Call, Operand, Value, positive, reads
from weightport.backends.keras.read.layers.shaping import expand_dims
from weightport.backends.keras.read.network import Refusal
from weightport.ir import ops
from weightport.ir.shapes import Ints, expect, identity
from weightport.ir.tensor import Tensor

_OPERATORS: dict[str, ops.Operator] = {
    "Add": "add", "Subtract": "subtract", "Multiply": "multiply", "Maximum": "maximum", "Minimum": "minimum",
    "Divide": "divide", "TrueDivide": "divide", "Power": "power", "Greater": "greater",
}  # fmt: skip


def _common_layout(operands: Sequence[Operand]) -> Ints:
    """The layout of the largest tensor, so that it is the others that move."""
    rank = max(len(x.shape) for x in operands)
    values = [x for x in operands if isinstance(x, Value)]
    if not values:
        raise Refusal("computes with constants alone")
    if any(0 < x.rank < rank for x in values) or all(x.rank < rank for x in values):
        return identity(rank)
    full = [x for x in values if x.rank == rank]
    return max(full, key=lambda x: (x.entry is None, math.prod(n or 2 for n in x.shape))).layout


def _aligned(call: Call, x: Operand, layout: Ints) -> Tensor:
    if isinstance(x, Value):
        if x.entry is not None and x.rank == len(layout) and layout != x.layout:
            call.reading.wishes.setdefault(x.entry, layout)
        return call.arranged(x, layout if x.rank == len(layout) else None).tensor
    if x.ndim and layout != identity(len(layout)):
        x = x.reshape((1,) * (len(layout) - x.ndim) + x.shape).transpose(layout)
    while x.ndim and x.shape[0] == 1 and x.ndim == len(layout) > 1:  # a constant has no batch axis
        x = x[0]
    return call.constant(x)


def combine(call: Call, operator: ops.Operator, *given: Operand | float) -> Value:
    """Elementwise arithmetic, which broadcasts as NumPy does."""
    operands = [x if isinstance(x, Value) else np.asarray(x) for x in given]
    layout = _common_layout(operands)
    values = [x for x in operands if isinstance(x, Value)]
    if max(x.rank for x in values) < len(layout):
        tensors = [call.arranged(x).tensor if isinstance(x, Value) else call.constant(x) for x in operands]
    else:
        tensors = [_aligned(call, x, layout) for x in operands]
    entries = {x.entry for x in values}
    return Value(call.node(ops.Elementwise(operator), *tensors), layout, entries.pop() if len(entries) == 1 else None)


@reads(operations=" ".join(_OPERATORS))
def binary(call: Call, x1: Operand, x2: Operand) -> Any:
    if isinstance(x1, Value) or isinstance(x2, Value):
        return combine(call, _OPERATORS[call.kind], x1, x2)
    return _on_sizes(_OPERATORS[call.kind], x1, x2)


@reads(operations="FloorDivide")
def floor_divide(call: Call, x1: Operand, x2: Operand) -> Any:
    if isinstance(x1, Value) or isinstance(x2, Value):
        return call.each(ops.Activation("floor"), combine(call, "divide", x1, x2))
    return _on_sizes("floor_divide", x1, x2)


def _on_sizes(function: str, x1: Any, x2: Any) -> Any:
    """Arithmetic on the result of `tf.shape` is done at once. A tuple is one result, where a list is several."""
    expect(max(x1.ndim, x2.ndim) < 2 and len({x1.size, x2.size} - {1}) < 2, "these sizes do not fit each other")
    with np.errstate(all="ignore"):
        result = getattr(np, function)(x1, x2)
        result = (result.astype(int) if (result.astype(int) == result).all() else result).tolist()
    return tuple(result) if isinstance(result, list) else result


@reads(operations="Less")
def less(call: Call, x1: Operand, x2: Operand) -> Value:
    return combine(call, "greater", x2, x1)


@reads(operations="GreaterEqual LessEqual")
def or_equal(call: Call, x1: Operand, x2: Operand) -> Value:
    opposite = combine(call, "greater", *((x2, x1) if call.kind == "GreaterEqual" else (x1, x2)))
    return call.each(ops.Rescale((-1.0,), (1.0,)), opposite)


@reads(operations="SquaredDifference")
def squared_difference(call: Call, x1: Operand, x2: Operand) -> Value:
    return call.each(ops.Activation("square"), combine(call, "subtract", x1, x2))


@reads("Add Subtract Multiply Maximum Minimum Average", "AddN")
def merge(call: Call, inputs: Value | tuple[Operand, ...]) -> Value:
    if isinstance(inputs, Value):
        return inputs
    expect(inputs and (len(inputs) == 2 or call.kind != "Subtract"), f"cannot take {len(inputs)} tensors")
    rank = max(len(x.shape) for x in inputs)
    # Unlike NumPy, these layers put the missing axes behind the batch.
    operands = [expand_dims(call, x, tuple(range(1, rank - x.rank + 1))) if isinstance(x, Value) else x for x in inputs]
    if len(operands) == 1 and isinstance(operands[0], Value):
        return operands[0]
    total = combine(call, _OPERATORS.get(call.kind, "add"), *operands)
    return combine(call, "divide", total, len(inputs)) if call.kind == "Average" else total


@reads("CustomScaleLayer")
def scaled_sum(call: Call, inputs: tuple[Value, Value], scale: float) -> Value:
    return combine(call, "add", inputs[0], combine(call, "multiply", inputs[1], scale))


@reads("Concatenate", "Concatenate")
def concatenate(call: Call, inputs: Value | tuple[Value, ...], axis: int = -1) -> Value:
    expect(inputs != (), "takes at least one tensor")
    if isinstance(inputs, Value) or len(inputs) == 1:
        return inputs if isinstance(inputs, Value) else inputs[0]
    expect(len({x.rank for x in inputs}) == 1, f"takes tensors of one rank, got {list(inputs)}")
    layout = _common_layout(inputs)
    op = ops.Concatenate(layout.index(positive(axis, len(layout))))
    return Value(call.node(op, *(_aligned(call, x, layout) for x in inputs)), layout)


@reads(operations="Stack")
def stack(call: Call, inputs: tuple[Value, ...] | tuple[int | None, ...], axis: int = 0) -> Any:
    values = tuple(expand_dims(call, x, axis) for x in inputs if isinstance(x, Value))
    return concatenate(call, values, axis) if values else inputs
