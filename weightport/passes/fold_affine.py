"""Fold a scale and an offset for each channel, such as a batch norm, into a neighbouring convolution or dense layer."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from weightport.ir import ops
from weightport.ir.graph import Node
from weightport.ir.model import Model
from weightport.ir.shapes import known
from weightport.ir.tensor import Tensor, rewrite
from weightport.ir.weights import Array, Weight
from weightport.passes.rewriting import is_padded, reads_alone, remade

Affine = Callable[[], tuple[Array, Array]]  # the scale and the offset in float64, which are read only when needed


def _values(x: Tensor, role: str, absent: float) -> Array:
    return np.asarray(x.weights[role].array() if role in x.weights else absent, np.float64)


def _affine(x: Tensor) -> Affine | None:
    op = x.op
    if isinstance(op, ops.Rescale):
        return lambda: (np.array(op.scale), np.array(op.offset))
    if not isinstance(op, ops.BatchNorm):
        return None

    def normalise() -> tuple[Array, Array]:
        scale = _values(x, "gamma", 1) / np.sqrt(_values(x, "variance", 1) + op.epsilon)
        return scale, _values(x, "beta", 0) - _values(x, "mean", 0) * scale

    return normalise


def _with(layer: Tensor, source: Tensor, result: Tensor, **read: Callable[[], Array]) -> Tensor:
    assert isinstance(layer.op, ops.Conv | ops.Dense)
    op = replace(layer.op, bias=True)
    weights = {role: Weight(shape, read[role]) for role, shape in op.weights().items()} if layer.weights else {}
    return remade(layer, source, op=op, weights=weights, origin=result.origin)


def fold_backwards(model: Model) -> Model:
    """Into the layer before."""

    def visit(node: Node, x: Tensor) -> Tensor:
        affine = _affine(x)
        if affine is None or not reads_alone(model.graph, node):
            return x
        (layer,) = x.inputs
        if not isinstance(layer.op, ops.Conv | ops.Dense) or layer.tie:
            return x

        def bias() -> Array:
            scale, offset = affine()
            return np.broadcast_to(_values(layer, "bias", 0) * scale + offset, known(x.shape[-1:]))

        def kernel() -> Array:
            return layer.weights["kernel"].array() * affine()[0].astype(np.float32)

        return _with(layer, layer.inputs[0], x, kernel=kernel, bias=bias)

    return rewrite(model, visit)


def fold_forwards(model: Model) -> Model:
    """Into the layer after, unless that pads with zeros, which an offset would have to leave alone."""

    def visit(node: Node, x: Tensor) -> Tensor:
        if not isinstance(x.op, ops.Conv | ops.Dense) or x.tie or not reads_alone(model.graph, node):
            return x
        (before,), affine = x.inputs, _affine(x.inputs[0])
        shifts = not isinstance(before.op, ops.Rescale) or any(before.op.offset)
        if affine is None or (isinstance(x.op, ops.Conv) and (x.op.groups > 1 or (shifts and is_padded(x.op)))):
            return x

        def bias() -> Array:
            taps = x.weights["kernel"].array()
            sums = taps.sum(tuple(range(taps.ndim - 2)), np.float64)
            return _values(x, "bias", 0) + np.sum(sums * affine()[1].reshape(-1, 1), axis=0)  # type: ignore[no-any-return]

        def kernel() -> Array:
            return x.weights["kernel"].array() * affine()[0].astype(np.float32).reshape(-1, 1)

        return _with(x, before.inputs[0], x, kernel=kernel, bias=bias)

    return rewrite(model, visit)
