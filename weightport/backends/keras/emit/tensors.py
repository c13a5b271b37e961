"""Arithmetic and rearrangement in Keras: a layer where there is one, and otherwise `keras.ops`."""

import numpy as np

from weightport.backends.flatten import absorb
from weightport.backends.keras.emit.writer import Result, Value, Writer, operand, setting, spelled
from weightport.backends.source.syntax import Literal, call, option, subscript, text
from weightport.ir import ops
from weightport.ir.shapes import identity

_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_MERGES = ("add", "subtract", "multiply", "maximum", "minimum")


def _batched(*inputs: Value) -> bool:
    """Whether a merge layer, which broadcasts in its own way and never along the batch, can take these."""
    return all(len(x.shape) == len(inputs[0].shape) > 1 and x.shape[0] is None for x in inputs)


def elementwise(w: Writer, op: ops.Elementwise, *inputs: Value) -> Result:
    if op.operator in _MERGES and _batched(*inputs) and (op.operator != "subtract" or len(inputs) == 2):
        return w.layer(op.operator.capitalize(), list(inputs))
    if len(inputs) > 2:
        total = inputs[0]
        for x in inputs[1:]:
            total = w.apply(op, total, x)
        return total
    left, right = operand(w.tensor(inputs[0]) if inputs[1].constant else inputs[0]), operand(inputs[1])
    if op.operator == "greater":
        step = w.function("greater", left, right)
        return w.function("cast", Value(step.variable, op.infer(*(x.shape for x in inputs)), step), dtype="float32")
    infix = op.operator in _INFIX and not isinstance(left, np.ndarray)  # NumPy would take the operator for itself
    source = text(f"{{}} {_INFIX[op.operator]} {{}}", spelled(left), spelled(right)) if infix else None
    return w.function(op.operator, left, right, source=source)


def einsum(w: Writer, op: ops.Einsum, *inputs: Value) -> Result:
    source = call("ops.einsum", Literal(op.equation, "equation"), *map(spelled, inputs))
    return w.function("einsum", *inputs, source=source, subscripts=op.equation)


def concatenate(w: Writer, op: ops.Concatenate, *inputs: Value) -> Result:
    if op.axis and _batched(*inputs):
        axis = -1 if op.axis == len(inputs[0].shape) - 1 else op.axis
        return w.layer("Concatenate", list(inputs), option("axis", axis, -1))
    return w.function("concatenate", list(inputs), axis=op.axis)


def reduce(w: Writer, op: ops.Reduce, x: Value) -> Result:
    rank = len(x.shape) - 2
    if op.kind in ("mean", "max") and 1 <= rank <= 3 and op.axes == identity(rank + 1)[1:]:
        kind = f"Global{'Max' if op.kind == 'max' else 'Average'}Pooling{rank}D"
        return w.layer(kind, x, option("keepdims", op.keepdims, False))
    keep = {"keepdims": True} if op.keepdims else {}
    return w.function(op.kind, x, source=None, axis=op.axes if len(op.axes) > 1 else op.axes[0], **keep)


def flatten(w: Writer, op: ops.Flatten, x: Value) -> Result:
    moved = absorb(w.job.graph, w.node, identity(len(x.shape))[1:], w.job.stored)
    w.job.moved.update(moved or ())
    return w.layer("Flatten", w.apply(ops.Transpose((0, *op.order)), x) if moved is None else x)


def reshape(w: Writer, op: ops.Reshape, x: Value) -> Result:
    if op.shape[:1] == (None,):
        return w.layer("Reshape", x, setting("target_shape", op.shape[1:]), positional=1)
    source = call("ops.reshape", x.expression, Literal(op.shape, "shape"))
    return w.function("reshape", x, source=source, newshape=op.shape)


def transpose(w: Writer, op: ops.Transpose, x: Value) -> Result:
    if op.permutation == identity(len(x.shape)):
        return x
    if op.permutation[0] == 0:
        return w.layer("Permute", x, setting("dims", op.permutation[1:]), positional=1)
    return w.function("transpose", x, axes=op.permutation)


def index(w: Writer, op: ops.Index, x: Value) -> Result:
    rank = len(op.key) - 2
    ranges = [entry for entry in op.key[1:-1] if isinstance(entry, tuple)]
    cuts = tuple((start or 0, -(stop or 0)) for start, stop, step in ranges if step == 1 and stop != 0)
    margins = len(cuts) == rank and all(min(pair) >= 0 for pair in cuts)
    if 1 <= rank <= 3 and margins and op.key[0] == op.key[-1] == ops.WHOLE:
        return w.layer(f"Cropping{rank}D", x, setting("cropping", cuts if rank > 1 else cuts[0]), positional=1)
    key = tuple(slice(*e[:2], e[2] if e[2] > 1 else None) if isinstance(e, tuple) else e for e in op.key)
    return w.function("get_item", x, key, source=subscript(x.expression, op.key))


def take(w: Writer, op: ops.Take, x: Value) -> Result:
    if op.indices == identity(x.shape[op.axis] or 0)[::-1]:
        return w.function("flip", x, axis=op.axis)
    return w.function("take", x, np.array(op.indices), axis=op.axis)
