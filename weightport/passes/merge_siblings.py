"""Run the 1×1 convolutions that read one tensor as a single wider one."""

from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np

from weightport.ir import ops
from weightport.ir.graph import Node
from weightport.ir.model import Model
from weightport.ir.shapes import known
from weightport.ir.tensor import Tensor, apply, rewrite
from weightport.ir.weights import Array, Weight
from weightport.passes.rewriting import is_pointwise


def _joined(model: Model, siblings: list[Node], role: str) -> Array:
    parts = [
        model.stored[node.key(role)].array() if node.key(role) in model.stored else np.zeros(known(node.shape[-1:]))
        for node in siblings
    ]
    return np.concatenate(parts, axis=-1)


def merge_siblings(model: Model) -> Model:
    graph, slices = model.graph, dict[str, Tensor]()

    def visit(node: Node, x: Tensor) -> Tensor:
        if node.name in slices or not is_pointwise(node.op) or x.tie:
            return slices.get(node.name, x)
        siblings = [other for other in graph.readers[node.inputs[0]] if is_pointwise(other.op)]
        siblings = [other for other in siblings if other.name not in graph.shared]
        if len(siblings) == 1:
            return x
        assert isinstance(x.op, ops.Conv)
        ends = list(accumulate(known(other.shape[-1] for other in siblings), initial=0))
        op = replace(x.op, kernel=(*x.op.kernel[:-1], ends[-1]), bias=True)
        weights = {role: Weight(shape, partial(_joined, model, siblings, role)) for role, shape in op.weights().items()}
        depth = min(sum(a.scope[:n] == node.scope[:n] for n in range(1, len(node.scope) + 1)) for a in siblings)
        frame = x.frame.path()[depth - 1] if x.frame and depth else None
        merged = apply(op, *x.inputs, name="merged", frame=frame, weights=weights if model.stored else {})
        for other, start, stop in zip(siblings, ends, ends[1:], strict=False):
            part = ops.Index((*[ops.WHOLE] * (len(x.shape) - 1), (start, stop, 1)))
            name = ".".join([*(scope.name for scope in other.scope[depth:]), other.label])
            slices[other.name] = apply(part, merged, name=name, frame=frame, origin=other.origin)
        return slices[node.name]

    return rewrite(model, visit)
