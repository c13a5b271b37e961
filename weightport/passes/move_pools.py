"""Swap a pool with a neighbour that it commutes with, so that the costlier of the two sees fewer values."""

from dataclasses import replace

from weightport.ir import ops
from weightport.ir.graph import Node
from weightport.ir.model import Model
from weightport.ir.tensor import Tensor, apply, rewrite
from weightport.passes.rewriting import is_padded, is_pointwise, reads_alone, remade


def _dims_border(pool: ops.AvgPool) -> bool:
    """Whether the pool turns a constant, such as a bias, into something else."""
    return pool.count_padding and is_padded(pool)


def _pool_after(pool: Tensor, conv: Tensor) -> Tensor:
    assert isinstance(pool.op, ops.AvgPool) and isinstance(conv.op, ops.Conv)
    if not (conv.op.bias and _dims_border(pool.op)):
        return remade(pool, remade(conv, *pool.inputs), frame=conv.frame, origin=conv.origin)
    kernel, bias = (
        {new: conv.weights[old]} if conv.weights else {} for new, old in (("kernel",) * 2, ("value", "bias"))
    )
    narrow = remade(conv, *pool.inputs, op=replace(conv.op, bias=False), weights=kernel)
    pooled = remade(pool, narrow, frame=conv.frame)
    offset = apply(ops.Parameter(conv.op.kernel[-1:]), name="bias", frame=conv.frame, weights=bias)
    return apply(ops.Elementwise("add"), pooled, offset, frame=conv.frame, origin=conv.origin)


def move_pools(model: Model) -> Model:
    def visit(node: Node, x: Tensor) -> Tensor:
        if not reads_alone(model.graph, node) or x.tie or x.inputs[0].tie:
            return x
        before = x.inputs[0]
        if is_pointwise(x.op) and isinstance(before.op, ops.AvgPool) and max(before.op.stride) == 1:
            return _pool_after(before, x) if (x.shape[-1] or 0) < (before.shape[-1] or 0) else x
        if not isinstance(x.op, ops.AvgPool | ops.MaxPool) or max(x.op.stride) == 1:
            return x
        linear = isinstance(x.op, ops.AvgPool) and is_pointwise(before.op) and not _dims_border(x.op)
        monotonic = isinstance(x.op, ops.MaxPool) and before.op == ops.Activation("relu")
        if linear or monotonic:
            return remade(before, remade(x, *before.inputs), frame=x.frame, origin=x.origin)
        return x

    return rewrite(model, visit)
