"""Normalisation"""

from typing import Any, Literal

from weightport.backends.keras.read.call import Call, Operand, Value, positives, reads
from weightport.backends.keras.read.layers.arithmetic import combine
from weightport.backends.keras.read.layers.pooling import Axes, reduce, variance
from weightport.backends.keras.read.network import Layer, Refusal
from weightport.ir import ops
from weightport.ir.shapes import Ints, expect, known
from weightport.ir.weights import Weight

_KERAS_EPSILON = 1e-7


def _affine(call: Call, shape: Ints, scale: bool, center: bool) -> dict[str, Weight]:
    return {role: call.weight(shape) for role, present in (("gamma", scale), ("beta", center)) if present}


def _sorted_axes(x: Value, axis: int | Ints) -> Ints:
    axes = tuple(sorted(set(positives(axis, x.rank))))
    expect(axes, "needs an axis")
    return axes


@reads("BatchNormalization SyncBatchNormalization BatchNormalizationV1 BatchNormalizationV2")
def batch_norm(
    call: Call,
    x: Value,
    axis: int | tuple[int] = -1,
    momentum: float = 0.99,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    renorm: bool = False,
    renorm_clipping: Any = None,
    renorm_momentum: Any = None,
    synchronized: bool = False,
    fused: bool | None = None,
    virtual_batch_size: None = None,
    mode: Literal[0] = 0,
) -> Value:
    if call.training and call.trainable:
        raise Refusal("is called with training=True, so each result depends on the rest of its batch")
    x = call.along(x, axis if isinstance(axis, int) else axis[0])
    channels = known(x.tensor.shape[-1:])
    weights = _affine(call, channels, scale, center) | {role: call.weight(channels, True) for role in ops.STATISTICS}
    if renorm:
        call.note("Batch renormalisation becomes plain batch norm, which differs in training only")
        for _ in range(3):
            call.weight(channels, statistic=True)
    frozen = not call.trainable or call.training is False
    return call.each(ops.BatchNorm(epsilon, momentum, scale, center, frozen), x, weights)


@reads("LayerNormalization")
def layer_norm(
    call: Call,
    x: Value,
    axis: int | Ints = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    rms_scaling: bool = False,
) -> Value:
    axes = _sorted_axes(x, axis)
    shape = known(x.shape[item] for item in axes)
    if rms_scaling:  # which, despite its name, divides by the standard deviation
        y = combine(call, "multiply", x, _inverse_root(call, variance(call, x, axes, True), epsilon))
        spread = tuple(n if item in axes else 1 for item, n in enumerate(x.shape))[axes[0] :]
        gamma = call.node(ops.Parameter(known(spread)), weights={"value": call.weight(shape).reshape(known(spread))})
        return combine(call, "multiply", y, Value.of(gamma))
    if len(axes) == 1:
        x = call.along(x, axes[0]) if axes[0] in (1, x.rank - 1) and x.entry is not None else x
    elif sorted(axes, key=x.axis) != list(axes):
        x = call.arranged(x)
    op = ops.LayerNorm(tuple(map(x.axis, axes)), epsilon, scale, center)
    return call.each(op, x, _affine(call, shape, scale, center))


@reads("GroupNormalization")
def group_norm(
    call: Call,
    x: Value,
    groups: int = 32,
    axis: int = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
) -> Value:
    x = call.along(x, axis)
    channels = known(x.tensor.shape[-1:])
    op = ops.GroupNorm(channels[0] if groups == -1 else groups, epsilon, scale, center)
    return call.each(op, x, _affine(call, channels, scale, center))


def _inverse_root(call: Call, x: Value, epsilon: float) -> Value:
    return call.each(ops.Activation("rsqrt"), combine(call, "add", x, epsilon))


@reads(operations="RMSNorm")
def rms_norm_op(
    call: Call, x: Value, scale: Operand | None = None, axis: int | Ints = -1, epsilon: float | None = None
) -> Value:
    mean = reduce(call, "mean", call.each(ops.Activation("square"), x), axis, True)
    y = combine(call, "multiply", x, _inverse_root(call, mean, _KERAS_EPSILON if epsilon is None else epsilon))
    return y if scale is None else combine(call, "multiply", y, scale)


@reads("RMSNormalization")
def rms_norm(call: Call, x: Value, axis: int | Ints = -1, epsilon: float = 1e-6) -> Value:
    scale = call.parameter(known(x.shape[item] for item in _sorted_axes(x, axis)), "scale")
    return rms_norm_op(call, x, Value.of(scale), axis, epsilon)


@reads(operations="Normalize")
def normalize(call: Call, x: Value, axis: Axes = -1, order: Literal[1, 2] = 2, epsilon: float | None = None) -> Value:
    epsilon = _KERAS_EPSILON if epsilon is None else epsilon
    total = reduce(call, "sum", call.each(ops.Activation("abs" if order == 1 else "square"), x), axis, True)
    total = call.each(ops.Clip(epsilon if order == 1 else epsilon * epsilon, None), total)
    if order == 1:
        return combine(call, "divide", x, total)
    return combine(call, "multiply", x, call.each(ops.Activation("rsqrt"), total))


@reads("UnitNormalization")
def unit_norm(call: Call, x: Value, axis: Axes = -1) -> Value:
    return normalize(call, x, axis, 2, 1e-12 if call.reading.major >= 3 else 1e-6)


@reads("SpectralNormalization")
def spectral_norm(call: Call, x: Value, layer: Layer, power_iterations: int = 1) -> Any:
    """The stored kernel is the normalised one."""
    y = call.invoke(layer, x)
    if not layer.slots or layer.body:
        raise Refusal("wraps a layer that is not a plain one with a kernel")
    call.weight((1, layer.slots[0].shape[-1]), statistic=True)
    call.note("Spectral normalisation acts in training only, and is left out")
    return y


@reads("LayerScale")
def layer_scale(call: Call, x: Value, projection_dim: int, init_values: Any = None) -> Value:
    return combine(call, "multiply", x, Value.of(call.parameter((projection_dim,))))
