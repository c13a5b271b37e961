"""Activations and other functions of each element"""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from weightport.backends.keras.read.call import Call, Operand, Value, positive, reads
from weightport.backends.keras.read.layers.arithmetic import combine
from weightport.backends.keras.read.layers.indexing import split
from weightport.backends.keras.read.layers.pooling import reduce
from weightport.backends.keras.read.network import Layer, Refusal
from weightport.backends.reading import stays_finite
from weightport.ir import ops
from weightport.ir.shapes import Ints, expect, known, permute

Activation = str | Layer | None

# By the name of their class in `keras.ops`.
_PLAIN: dict[str, ops.Function] = {
    "Relu": "relu", "Relu6": "relu6", "Selu": "selu", "Silu": "silu", "Mish": "mish", "Sigmoid": "sigmoid",
    "HardSilu": "hard_swish", "LogSigmoid": "log_sigmoid", "Tanh": "tanh", "Softplus": "softplus",
    "Softsign": "softsign", "Abs": "abs", "Absolute": "abs", "Negative": "negative", "Square": "square",
    "Sqrt": "sqrt", "Rsqrt": "rsqrt", "Exp": "exp", "Log": "log", "Erf": "erf", "Sin": "sin", "Cos": "cos",
    "Floor": "floor", "Sign": "sign",
}  # fmt: skip


def _apply(call: Call, function: ops.Function, x: Value, alpha: float | None = None) -> Value:
    return call.each(ops.Activation(function, alpha), x)


@reads(operations=" ".join(_PLAIN))
def plain(call: Call, x: Value | float) -> Value | float:
    if isinstance(x, float):  # a size, from `tf.shape`
        expect(call.kind == "Sqrt" and x >= 0, "takes a tensor")
        return math.sqrt(x)
    return _apply(call, _PLAIN[call.kind], x)


@reads("Activation")
def activate(call: Call, x: Value, activation: Activation) -> Value:
    if isinstance(activation, Layer):
        y = call.invoke(activation, x)
        if not isinstance(y, Value):
            raise Refusal("its activation does not give one tensor")
        return y
    if activation is None or activation == "linear":
        return x
    activation = activation.removesuffix("_v2")  # the Python names of `tf.nn.softmax` and `tf.nn.log_softmax`
    if activation not in ACTIVATIONS:
        raise Refusal(f"the activation {activation!r:.80} is not supported")
    if (activation == "gelu" and call.reading.before_2_4) or (activation == "leaky_relu" and call.reading.major < 3):
        call.note(f"This file's Keras had no {activation!r} of its own; the function so named is read as today's")
    reader = ACTIVATIONS[activation]
    return _apply(call, reader, x) if isinstance(reader, str) else reader(call, x)


@reads("ReLU", "ReLU")
def relu(
    call: Call, x: Value, negative_slope: float = 0, max_value: float | None = None, threshold: float = 0
) -> Value:
    if threshold == 0 and max_value is None:
        return _apply(call, "leaky_relu", x, negative_slope) if negative_slope else _apply(call, "relu", x)
    if threshold == 0:
        y = _apply(call, "relu6", x) if max_value == 6 else call.each(ops.Clip(0.0, max_value), x)
    else:
        y = thresholded(call, x, threshold)
        y = y if max_value is None else call.each(ops.Clip(0.0, max_value), y)
    if not negative_slope:
        return y
    below = call.each(ops.Clip(None, 0.0), combine(call, "subtract", x, threshold) if threshold else x)
    return combine(call, "add", y, combine(call, "multiply", below, negative_slope))


@reads("ThresholdedReLU")
def thresholded(call: Call, x: Value, theta: float = 1.0) -> Value:
    return combine(call, "multiply", x, combine(call, "greater", x, theta))


@reads("LeakyReLU")
def leaky_layer(call: Call, x: Value, negative_slope: float = 0.3, alpha: float | None = None) -> Value:
    return leaky(call, x, negative_slope if alpha is None else alpha)


@reads(operations="LeakyRelu")
def leaky(call: Call, x: Value, negative_slope: float = 0.2) -> Value:
    return _apply(call, "leaky_relu", x, negative_slope)


@reads("ELU", "Elu")
def elu(call: Call, x: Value, alpha: float = 1.0) -> Value:
    return _apply(call, "elu", x, alpha)


@reads(operations="Celu")
def celu(call: Call, x: Value, alpha: float = 1.0) -> Value:
    return _apply(call, "celu", x, alpha)


@reads(operations="Gelu")
def gelu(call: Call, x: Value, approximate: bool = True) -> Value:
    return _apply(call, "gelu_tanh" if approximate else "gelu", x)


@reads(operations="HardSigmoid")
def hard_sigmoid(call: Call, x: Value) -> Value:
    if call.reading.major >= 3:
        return _apply(call, "hard_sigmoid", x)
    return call.each(ops.Clip(0.0, 1.0), call.each(ops.Rescale((0.2,), (0.5,)), x))


@reads("PReLU")
def prelu(call: Call, x: Value, shared_axes: int | tuple[int | None, ...] | None = None) -> Value:
    given = (shared_axes,) if isinstance(shared_axes, int) else shared_axes or ()
    shared = {axis for axis in given if axis is not None}
    expect(x.rank > 1 and all(0 < axis < x.rank for axis in shared), f"cannot share the axes {sorted(shared)}")
    x = x if x.layout[0] == 0 else call.arranged(x)
    alpha = call.weight(known(1 if axis in shared else x.shape[axis] for axis in range(1, x.rank)))
    order = tuple(axis - 1 for axis in x.layout[1:])
    return call.each(ops.PRelu(permute(alpha.shape, order)), x, {"alpha": alpha.transpose(order)})


@reads("Softmax", "Softmax LogSoftmax")
def softmax(call: Call, x: Value, axis: int | Ints | None = -1) -> Value:
    return _softmax(call, x, axis, log=call.kind == "LogSoftmax")


def _softmax(call: Call, x: Value, axis: int | Ints | None = -1, log: bool = False) -> Value:
    axes = (axis,) if isinstance(axis, int) else axis
    if axes and len(axes) == 1:
        return call.each(ops.Softmax(x.axis(axes[0]), log), x)
    shifted = combine(call, "subtract", x, reduce(call, "max", x, axes, True))
    powers = _apply(call, "exp", shifted)
    total = reduce(call, "sum", powers, axes, True)
    return (
        combine(call, "subtract", shifted, _apply(call, "log", total))
        if log
        else combine(call, "divide", powers, total)
    )


@reads(operations="Clip")
def clip(call: Call, x: Value, x_min: float | Operand | None = None, x_max: float | Operand | None = None) -> Value:
    if isinstance(x_min, float | None) and isinstance(x_max, float | None):
        low, high = (None if bound is None or math.isinf(bound) else bound for bound in (x_min, x_max))
        return x if low is None and high is None else call.each(ops.Clip(low, high), x)
    x = x if x_min is None else combine(call, "maximum", x, x_min)
    return x if x_max is None else combine(call, "minimum", x, x_max)


@reads(operations="HardTanh")
def hard_tanh(call: Call, x: Value) -> Value:
    return clip(call, x, -1.0, 1.0)


@reads(operations="SparseSigmoid")
def sparse_sigmoid(call: Call, x: Value) -> Value:
    return clip(call, call.each(ops.Rescale((0.5,), (0.5,)), x), 0.0, 1.0)


@reads(operations="SparsePlus")
def sparse_plus(call: Call, x: Value) -> Value:
    beyond = _apply(call, "relu", combine(call, "subtract", x, 1.0))
    return combine(call, "add", _apply(call, "square", sparse_sigmoid(call, x)), beyond)


@reads(operations="Squareplus")
def squareplus(call: Call, x: Value, b: float = 4.0) -> Value:
    root = _apply(call, "sqrt", combine(call, "add", _apply(call, "square", x), b))
    return combine(call, "multiply", combine(call, "add", x, root), 0.5)


@reads(operations="TanhShrink")
def tanh_shrink(call: Call, x: Value) -> Value:
    return combine(call, "subtract", x, _apply(call, "tanh", x))


@reads(operations="SoftShrink")
def soft_shrink(call: Call, x: Value, threshold: float = 0.5) -> Value:
    return combine(call, "subtract", x, clip(call, x, -threshold, threshold))


@reads(operations="HardShrink")
def hard_shrink(call: Call, x: Value, threshold: float = 0.5) -> Value:
    return combine(call, "multiply", x, combine(call, "greater", _apply(call, "abs", x), threshold))


@reads(operations="Threshold")
def threshold_op(call: Call, x: Value, threshold: float, default_value: float) -> Value:
    return _select(call, combine(call, "greater", x, threshold), x, default_value)


@reads(operations="Where")
def where(call: Call, condition: Value, x1: float | Operand, x2: float | Operand) -> Value:
    if not all(stays_finite(x.tensor) if isinstance(x, Value) else np.isfinite(x).all() for x in (x1, x2)):
        raise Refusal("chooses between values that may be infinite or NaN")
    if condition.tensor.op != ops.Elementwise("greater"):  # any number but 0 is true
        condition = combine(call, "greater", _apply(call, "abs", condition), 0.0)
    return _select(call, condition, x1, x2)


def _select(call: Call, condition: Value, x1: float | Operand, x2: float | Operand) -> Value:
    otherwise = call.each(ops.Rescale((-1.0,), (1.0,)), condition)
    return combine(call, "add", combine(call, "multiply", condition, x1), combine(call, "multiply", otherwise, x2))


@reads(operations="Glu")
def glu(call: Call, x: Value, axis: int = -1) -> Value:
    value, gate = split(call, x, 2, positive(axis, x.rank))
    return combine(call, "multiply", value, _apply(call, "sigmoid", gate))


@reads(operations="Log1p")
def log1p(call: Call, x: Value) -> Value:
    return _apply(call, "log", combine(call, "add", x, 1.0))


@reads(operations="Reciprocal")
def reciprocal(call: Call, x: Value) -> Value:
    return combine(call, "divide", 1.0, x)


@reads(operations="OnesLike ZerosLike")
def filled_like(call: Call, x: Value, dtype: Literal[None, "float32", "float64"] = None) -> Value:
    ones = _apply(call, "ones_like", x)
    return ones if call.kind == "OnesLike" else combine(call, "multiply", ones, 0.0)


@reads(operations="Cast ConvertToTensor")
def cast(
    call: Call,
    x: Value | float,
    dtype: Literal[None, "float32", "float64", "float16", "bfloat16"] = None,
    sparse: Literal[None, False] = None,
    ragged: Literal[None, False] = None,
) -> Value | float:
    if dtype in ("float16", "bfloat16"):
        call.note(f"The result computes in float32, where the source casts to {dtype}")
    return x


@reads("Identity", "Copy")
def unchanged(call: Call, x: Any) -> Any:
    return x


ACTIVATIONS: dict[str, ops.Function | Callable[[Call, Value], Value]] = {
    "relu": "relu", "relu6": "relu6", "selu": "selu", "silu": "silu", "swish": "silu", "mish": "mish", "gelu": "gelu",
    "sigmoid": "sigmoid", "log_sigmoid": "log_sigmoid", "tanh": "tanh", "softplus": "softplus", "softsign": "softsign",
    "exponential": "exp", "hard_silu": "hard_swish", "hard_swish": "hard_swish", "hard_sigmoid": hard_sigmoid,
    "leaky_relu": leaky, "elu": elu, "celu": celu, "glu": glu, "hard_tanh": hard_tanh, "hard_shrink": hard_shrink,
    "soft_shrink": soft_shrink, "tanh_shrink": tanh_shrink, "squareplus": squareplus, "sparse_plus": sparse_plus,
    "sparse_sigmoid": sparse_sigmoid, "softmax": _softmax, "log_softmax": lambda call, x: _softmax(call, x, log=True),
}  # fmt: skip
