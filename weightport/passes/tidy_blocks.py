"""Dissolve the blocks that the other passes have left with a single layer."""

from collections import Counter
from dataclasses import replace

from weightport.ir.graph import Node
from weightport.ir.model import Model
from weightport.ir.tensor import Tensor, rewrite


def tidy_blocks(model: Model) -> Model:
    sizes = Counter(node.scope[: depth + 1] for node in model.graph.nodes for depth in range(len(node.scope)))

    def visit(node: Node, x: Tensor) -> Tensor:
        depth = len(node.scope)
        while x.frame and sizes[node.scope[:depth]] == 1:
            x, depth = replace(x, name=f"{x.frame.name}.{x.name}", frame=x.frame.parent), depth - 1
        return x

    return rewrite(model, visit)
