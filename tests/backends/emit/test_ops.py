"""Each op, as both emitters write it, against NumPy where that is a line and against each other everywhere."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tests.backends.emit.running import assert_same, in_keras, in_torch, samples, with_weights
from weightport import ir
from weightport.backends.keras.emit.functions import LOWERINGS as KERAS
from weightport.backends.torch.emit.modules import LOWERINGS as TORCH
from weightport.ir import node, ops
from weightport.ir.ops import WHOLE
from weightport.ir.tensor import apply, constant

IMAGE, FREE, SIGNAL, VOLUME, VECTOR = (7, 6, 4), (None, None, 4), (9, 4), (4, 5, 6, 2), (5,)
RAMP = np.arange(1.0, 5.0)
SIDES = ((0, 0), (2, 1), (1, 3), (0, 0))
MODES = {"reflect": "reflect", "symmetric": "symmetric", "replicate": "edge", "circular": "wrap"}


def combine(operator, *operands):
    return node(ops.Elementwise(operator), *operands)


def positive(x):
    return x | ir.activation("abs") | ir.rescale(1.0, 0.5)


def twice(op, x, other=None):
    return apply(other or op, apply(op, x, tie="shared"), tie="shared")


def flat(x, channel_major):
    return x | ir.flatten(channel_major=channel_major)


def conv(stride=(1, 1), padding="same"):
    return ops.Conv((3, 3, 4, 4), stride, padding, (1, 1), 1, True)


# The shape of a sample; an op, or a function of the input; and what NumPy makes of it.
ROWS = [
    *((IMAGE, ops.Pad(SIDES, m, 0.0), lambda x, m=m: np.pad(x, SIDES, MODES[m])) for m in MODES),
    *((FREE, ops.Pad(SIDES, m, 0.0), lambda x, m=m: np.pad(x, SIDES, MODES[m])) for m in MODES),
    (IMAGE, ops.Pad(SIDES, "constant", 0.0), lambda x: np.pad(x, SIDES)),
    (IMAGE, ops.Pad(SIDES, "constant", 2.0), lambda x: np.pad(x, SIDES, constant_values=2)),
    (IMAGE, ops.Pad(SIDES[::3] + SIDES[1:3], "constant", 0.0), lambda x: np.pad(x, SIDES[::3] + SIDES[1:3])),
    (SIGNAL, ops.Pad(((0, 0), (1, 2), (0, 0)), "constant", 0.0), lambda x: np.pad(x, ((0, 0), (1, 2), (0, 0)))),
    (SIGNAL, ops.Pad(((0, 0), (1, 2), (0, 0)), "reflect", 0.0), None),
    (VOLUME, ops.Pad(((0, 0), (1, 2), (0, 1), (2, 2), (0, 0)), "reflect", 0.0), None),
    *(
        (IMAGE, ops.Reduce(kind, axes, keep), lambda x, k=kind, a=axes, d=keep: getattr(x, k)(a, keepdims=d))
        for kind in ("mean", "sum", "max", "min")
        for axes, keep in (((1, 2), False), ((1, 2), True), ((3,), True), ((1,), False))
    ),
    (IMAGE, ops.Transpose((0, 2, 3, 1)), lambda x: x.transpose(0, 2, 3, 1)),
    (IMAGE, ops.Transpose((1, 0, 2, 3)), lambda x: x.transpose(1, 0, 2, 3)),
    (IMAGE, ops.Reshape((None, 6, -1)), lambda x: x.reshape(3, 6, -1)),
    (IMAGE, ops.Reshape((-1, 4)), lambda x: x.reshape(-1, 4)),
    (FREE, ops.Reshape((None, -1, 2)), lambda x: x.reshape(3, -1, 2)),
    (VECTOR, ops.Reshape((None, 1, 1, 5)), lambda x: x.reshape(3, 1, 1, 5)),
    (IMAGE, ops.Flatten((1, 2, 3)), lambda x: x.reshape(3, -1)),
    (IMAGE, ops.Flatten((3, 1, 2)), lambda x: x.transpose(0, 3, 1, 2).reshape(3, -1)),
    (IMAGE, ops.Index((WHOLE, (1, -2, 1), (None, -1, 1), WHOLE)), lambda x: x[:, 1:-2, :-1]),
    (IMAGE, ops.Index((WHOLE, (1, None, 2), -1, (0, 3, 1))), lambda x: x[:, 1::2, -1, :3]),
    (IMAGE, ops.Index((WHOLE, 0, None, WHOLE, WHOLE)), lambda x: x[:, 0, None]),
    (IMAGE, ops.Take(3, (3, 2, 1, 0)), lambda x: x[..., ::-1]),
    (IMAGE, ops.Take(1, (0, 0, 5)), lambda x: x[:, [0, 0, 5]]),
    (IMAGE, ops.Clip(-0.5, 0.25), lambda x: x.clip(-0.5, 0.25)),
    (IMAGE, ops.Clip(None, 0.25), lambda x: x.clip(None, 0.25)),
    (IMAGE, ops.Clip(0.25, None), lambda x: x.clip(0.25)),
    (IMAGE, ops.Rescale(tuple(RAMP.tolist()), (0.5,)), lambda x: x * RAMP + 0.5),
    (VECTOR, ops.Rescale((2.0,), (-1.0,)), lambda x: x * 2 - 1),
    (IMAGE, ops.Softmax(3, False), lambda x: np.exp(x) / np.exp(x).sum(3, keepdims=True)),
    (IMAGE, ops.Softmax(1, True), lambda x: x - np.log(np.exp(x).sum(1, keepdims=True))),
    (IMAGE, lambda x: combine("subtract", constant(RAMP), x), lambda x: RAMP - x),
    (IMAGE, lambda x: combine("add", x, constant(np.arange(6.0)[:, None]), 2), lambda x: x + np.c_[:6] + 2),
    (IMAGE, lambda x: combine("divide", 2, positive(x)), lambda x: 2 / (abs(x) + 0.5)),
    (IMAGE, lambda x: combine("power", positive(x), -0.75), lambda x: (abs(x) + 0.5) ** -0.75),
    (IMAGE, lambda x: combine("power", 2, x), lambda x: 2**x),
    (IMAGE, lambda x: combine("maximum", x, 0.5), lambda x: np.maximum(x, 0.5)),
    (IMAGE, lambda x: combine("minimum", x, positive(x), x), lambda x: x),
    (IMAGE, lambda x: combine("greater", x, 0.5), lambda x: np.float32(x > 0.5)),
    (IMAGE, lambda x: combine("add", x, combine("multiply", 2, 3)), lambda x: x + 6),
    (FREE, lambda x: ir.mul([x, x | ir.global_avg_pool2d(keepdims=True)]), lambda x: x * x.mean((1, 2))[:, None, None]),
    (IMAGE, lambda x: ir.concatenate([x, x], 1), lambda x: np.concatenate([x, x], 1)),
    (IMAGE, lambda x: ir.concatenate([x, x], 0), lambda x: np.concatenate([x, x], 0)),
    (IMAGE, lambda x: node(ops.Einsum("bhwc,bhwd->bcd"), x, x), lambda x: np.einsum("bhwc,bhwd->bcd", x, x)),
    (IMAGE, lambda x: node(ops.Einsum("bhwc,c->bh"), x, constant(RAMP)), lambda x: (x @ RAMP).sum(2)),
    (IMAGE, ops.Activation("leaky_relu", -0.5), lambda x: np.where(x > 0, x, -0.5 * x)),
    (IMAGE, ops.Resize((2, 3), True, "nearest", "floor"), lambda x: x.repeat(2, 1).repeat(3, 2)),
    *(
        (shape, ops.Resize(size, False, method, grid), None)
        for shape, size in ((IMAGE, (10, 4)), (SIGNAL, (13,)), (VOLUME, (8, 3, 7)))
        for method, grid in (
            ("nearest", "floor"),
            ("nearest", "half_pixel"),
            ("linear", "half_pixel"),
            ("linear", "corners"),
        )
    ),
    (IMAGE, ops.Resize((7, 1), False, "linear", "corners"), None),
    (VOLUME, ops.MaxPool((3, 1, 1), (2, 3, 3), ((0, 1), (0, 0), (0, 0))), None),
    (VOLUME, ops.AvgPool((3, 1, 1), (2, 3, 3), ((0, 1), (0, 0), (0, 0)), False), None),
    (FREE, ops.Resize((2, 2), True, "linear", "half_pixel"), None),
    (FREE, ops.Resize((5, 20), False, "linear", "half_pixel"), None),
    ((3, 2, 12), ops.DepthToSpace(2, True), None),
    ((3, 2, 12), ops.DepthToSpace(2, False), None),
    *(
        (VECTOR, lambda x, f=f: ir.activation(f)(positive(x)), None)
        if f in ("sqrt", "rsqrt", "log")
        else (VECTOR, lambda x, f=f: x | ir.rescale(4.0) | ir.activation(f, 0.3 if f in ops.WITH_ALPHA else None), None)
        for f in ops.FUNCTIONS
    ),
    *((IMAGE, ops.AdaptivePool(kind, size), None) for kind in ("mean", "max") for size in ((1, 1), (7, 2), (3, 4))),
    (FREE, ops.AdaptivePool("mean", (1, 1)), None),
    (FREE, conv((2, 2)), None),
    (FREE, ops.MaxPool((3, 2), (2, 2), "same"), None),
    (FREE, ops.AvgPool((3, 2), (2, 2), "same", False), None),
    (FREE, ops.ConvTranspose((3, 3, 4, 1), (2, 2), ((1, 0), (1, 0)), (1, 1), 4, True), None),
    *((shape, ops.BatchNorm(0.1, 0.9, True, True, False), None) for shape in (VECTOR, SIGNAL, IMAGE, VOLUME)),
    *(
        (IMAGE, op, None)
        for affine in ((True, False), (False, True), (False, False))
        for op in (
            ops.BatchNorm(0.1, 0.9, *affine, True),
            ops.LayerNorm((3,), 0.1, *affine),
            ops.GroupNorm(2, 0.1, *affine),
        )
    ),
    *((IMAGE, ops.LayerNorm(axes, 0.1, True, True), None) for axes in ((1, 2, 3), (2,), (1, 3))),
    *((IMAGE, ops.PRelu(shape), None) for shape in ((1, 1, 4), (1, 1, 1), (7, 6, 4), (7, 1, 4))),
    *((IMAGE, ops.Dropout(0.5, unit), lambda x: x) for unit in ("element", "channel", "sample")),
    (IMAGE, ir.linear(3) | ir.conv2d([1, 1, 3, 2]), None),
    *((IMAGE, lambda x, s=s: ir.mul([x, ir.parameter(s)]), None) for s in ((), (4,), (6, 4), (7, 6, 4), (1, 1, 1, 4))),
    *(
        row
        for major in (False, True)
        for row in (
            (IMAGE, lambda x, m=major: flat(x, m) | ir.dropout(0.1) | ir.normalisation() | ir.linear(3), None),
            (IMAGE, lambda x, m=major: ir.concatenate([flat(x, not m), flat(positive(x), m)]) | ir.linear(3), None),
            (IMAGE, lambda x, m=major: ir.concatenate([flat(x, m)] * 2) | ir.linear(3), None),
        )
    ),
    (IMAGE, lambda x: twice(conv(), x), None),
    (IMAGE, lambda x: twice(conv((2, 2)), x), None),
    (IMAGE, lambda x: twice(conv((2, 2), ((1, 1), (1, 1))), x), None),
]


@pytest.mark.parametrize(("shape", "make", "reference"), ROWS)
def test_op(shape, make, reference, tmp_path):
    x = ir.input(shape)
    model = with_weights(node(make, x) if isinstance(make, ops.Op) else make(x))
    for free in (8, 9) if None in shape else (0,):
        inputs = samples(model.graph, free)
        torch = in_torch(model, inputs, tmp_path)
        assert_same(torch, in_keras(model, inputs, tmp_path))
        if reference:
            assert_same([reference(*inputs)], torch)


def test_each_backend_lowers_every_op():
    assert set(KERAS) == set(TORCH) == set(ops.OPS.values()) - {ops.Input, ops.Constant}


@pytest.mark.sweep
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_other_keras_backends(backend):
    command = [sys.executable, "-m", "pytest", "-q", os.path.dirname(__file__)]
    result = subprocess.run(command, env=os.environ | {"KERAS_BACKEND": backend}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:]
