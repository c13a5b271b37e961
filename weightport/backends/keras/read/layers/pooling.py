"""Pooling and reductions"""

from typing import Literal

from weightport.backends.keras.read.call import Call, DataFormat, Value, per_axis, positives, reads
from weightport.backends.keras.read.layers.arithmetic import combine
from weightport.ir import ops
from weightport.ir.shapes import Ints, Padding, expect, without_axes

Axes = int | Ints | None


@reads("MaxPooling#D AveragePooling#D", "MaxPool AveragePool")
def pool(
    call: Call,
    x: Value,
    pool_size: int | Ints = 2,
    strides: int | Ints | None = None,
    padding: Literal["valid", "same"] = "valid",
    data_format: DataFormat = None,
) -> Value:
    count = max(x.rank - 2, 1) if call.is_op else call.dimensions
    x, window = call.image(x, data_format, count), per_axis(pool_size, count)
    stride = window if strides is None else per_axis(strides, count)
    pads: Padding = "same" if padding == "same" else ((0, 0),) * count
    if padding == "same" and call.reading.theano:  # which pads by a rule of its own, and cuts off what is too much
        pads = tuple((k - 2, 1) if k > 2 and k % 2 else (k - 1, 0) for k in window)
    largest = call.kind.startswith("Max")
    return call.each(ops.MaxPool(window, stride, pads) if largest else ops.AvgPool(window, stride, pads, False), x)


@reads("AdaptiveMaxPooling#D AdaptiveAveragePooling#D", "AdaptiveMaxPool AdaptiveAveragePool")
def adaptive_pool(call: Call, x: Value, output_size: int | Ints, data_format: DataFormat = None) -> Value:
    count = max(x.rank - 2, 1) if call.is_op else call.dimensions
    op = ops.AdaptivePool("max" if "Max" in call.kind else "mean", per_axis(output_size, count))
    return call.each(op, call.image(x, data_format, count))


@reads("GlobalMaxPooling#D GlobalAveragePooling#D")
def global_pool(call: Call, x: Value, data_format: DataFormat = None, keepdims: bool = False) -> Value:
    x = call.image(x, data_format)
    return reduce(call, "max" if "Max" in call.kind else "mean", x, x.layout[1:-1], keepdims)


def reduce(call: Call, kind: Literal["mean", "sum", "max", "min"], x: Value, axis: Axes, keepdims: bool) -> Value:
    axes = set(range(x.rank) if axis is None else positives(axis, x.rank))
    tensor = call.node(ops.Reduce(kind, tuple(sorted(map(x.axis, axes))), keepdims), x.tensor)
    return Value(tensor, x.layout if keepdims else without_axes(x.layout, axes))


_REDUCTIONS: dict[str, Literal["mean", "sum", "max", "min"]] = {
    "Mean": "mean", "Sum": "sum", "Max": "max", "Amax": "max", "Min": "min", "Amin": "min",
}  # fmt: skip


@reads(operations=" ".join(_REDUCTIONS))
def reduction(call: Call, x: Value, axis: Axes = None, keepdims: bool = False, initial: None = None) -> Value:
    return reduce(call, _REDUCTIONS[call.kind], x, axis, keepdims)


@reads(operations="Var")
def variance(call: Call, x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    centred = combine(call, "subtract", x, reduce(call, "mean", x, axis, True))
    return reduce(call, "mean", call.each(ops.Activation("square"), centred), axis, keepdims)


@reads(operations="Std")
def deviation(call: Call, x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return call.each(ops.Activation("sqrt"), variance(call, x, axis, keepdims))


@reads(operations="Moments")
def moments(call: Call, x: Value, axes: Axes, keepdims: bool = False, synchronized: bool = False) -> list[Value]:
    return [reduce(call, "mean", x, axes, keepdims), variance(call, x, axes, keepdims)]


@reads(operations="Norm")
def norm(
    call: Call, x: Value, ord: Literal[None, 1, 2, "euclidean"] = None, axis: Axes = None, keepdims: bool = False
) -> Value:
    expect(
        ord in (None, "euclidean") or isinstance(axis, int) or len(axis or ()) == 1, "matrix norms are not supported"
    )
    total = reduce(call, "sum", call.each(ops.Activation("abs" if ord == 1 else "square"), x), axis, keepdims)
    return total if ord == 1 else call.each(ops.Activation("sqrt"), total)
