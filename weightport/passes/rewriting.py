"""What the passes share."""

from dataclasses import replace
from typing import Any

from weightport.ir import ops
from weightport.ir.graph import Graph, Node
from weightport.ir.tensor import Tensor, apply


def remade(x: Tensor, *inputs: Tensor, **changes: Any) -> Tensor:
    """A tensor like `x`, in its block and under its name, which stands for none of the source's unless told."""
    x = replace(replace(x, origin=None), **changes)
    return apply(x.op, *inputs, name=x.name, frame=x.frame, weights=x.weights, tie=x.tie, origin=x.origin)


def reads_alone(graph: Graph, node: Node) -> bool:
    """Whether nothing but this node needs its input, which can therefore change."""
    return bool(node.inputs) and graph.sole_reader(node.inputs[0]) is node


def is_pointwise(op: ops.Op) -> bool:
    """Whether this is a convolution that mixes the channels of each pixel, and does nothing else."""
    return isinstance(op, ops.Conv) and max(*op.kernel[:-2], *op.stride, op.groups) == 1 and not is_padded(op)


def is_padded(op: ops.Conv | ops.MaxPool | ops.AvgPool) -> bool:
    if op.padding == "same":
        return max(op.span if isinstance(op, ops.Conv) else op.window) > 1
    return any(map(any, op.padding))
