"""Fold a zero padding into the window that follows it."""

from dataclasses import replace

from weightport.ir import ops
from weightport.ir.graph import Node
from weightport.ir.model import Model
from weightport.ir.tensor import Tensor, rewrite
from weightport.passes.rewriting import is_padded, remade


def fold_padding(model: Model) -> Model:
    def visit(node: Node, x: Tensor) -> Tensor:
        if not isinstance(x.op, ops.Conv | ops.MaxPool) or x.op.padding == "same" or is_padded(x.op) or x.tie:
            return x
        pad, source = x.inputs[0].op, x.inputs[0].inputs
        if not (isinstance(pad, ops.Pad) and pad == ops.Pad(((0, 0), *pad.pads[1:-1], (0, 0)), "constant", 0.0)):
            return x
        if isinstance(x.op, ops.MaxPool):
            # A pool ignores its own padding, which is as good as zeros if every window has a pixel of 0 or more.
            overlaps = all(max(pair) < size for pair, size in zip(pad.pads[1:-1], x.op.window, strict=True))
            if not overlaps or source[0].op != ops.Activation("relu"):
                return x
        return remade(x, *source, op=replace(x.op, padding=pad.pads[1:-1]), origin=x.origin)

    return rewrite(model, visit)
