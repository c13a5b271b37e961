"""Convolutions, pools, padding and resizing in Keras."""

from dataclasses import replace

import numpy as np

from weightport.backends import compose
from weightport.backends.keras.emit.layers import fused_activation
from weightport.backends.keras.emit.writer import Result, Value, Writer, operand, setting
from weightport.backends.source.syntax import Literal, call, compact, option
from weightport.ir import ops
from weightport.ir.shapes import Ints, Padding, Pads, Shape, explicit, identity, known, slide

_LOWEST = -3e38  # in place of minus infinity, which JSON does not have


def _mode(padding: Padding, sizes: Shape, window: Ints, stride: Ints) -> str | None:
    """Which of Keras' two paddings gives the same windows, if one does."""
    if padding == "same":
        return "same"
    # In 3-D, TensorFlow lets `same` padding go negative where the stride exceeds the window, and so shifts the windows.
    shifts = len(window) == 3 and any(s > k + 1 for k, s in zip(window, stride, strict=True))
    same = None if shifts else explicit("same", sizes, window, stride)
    for mode, pads in (("valid", ((0, 0),) * len(window)), ("same", same)):
        if pads == padding:
            return mode
        if pads and [before for before, _ in pads] == [before for before, _ in padding]:
            fits = all(n is not None and n + sum(p) >= k for n, p, k in zip(sizes, pads, window, strict=True))
            if fits and slide(sizes, window, stride, pads) == slide(sizes, window, stride, padding):
                return mode
    return None


def _reframed(w: Writer, x: Value, pads: Pads, value: float = 0.0) -> Value:
    """Pad the spatial axes, or crop them where an amount is negative."""
    if any(side > 0 for pair in pads for side in pair):
        grown = tuple((max(before, 0), max(after, 0)) for before, after in pads)
        x = w.apply(ops.Pad(((0, 0), *grown, (0, 0)), "constant", value), x)
    if any(side < 0 for pair in pads for side in pair):
        kept = ((-before if before < 0 else None, after if after < 0 else None, 1) for before, after in pads)
        x = w.apply(ops.Index((ops.WHOLE, *kept, ops.WHOLE)), x)
    return x


def conv(w: Writer, op: ops.Conv, x: Value) -> Result:
    rank, sizes = len(op.stride), x.shape[1:-1]
    depthwise = op.groups > 1 and op.kernel[-2] == 1
    # Keras refuses a stride with a dilation, and TensorFlow's depthwise kernel takes one stride for both axes.
    if max(op.stride) > 1 and (max(op.dilation) > 1 or (depthwise and len(set(op.stride)) > 1)):
        pads = explicit(op.padding, sizes, op.span, op.stride) or explicit("same", known(sizes), op.span, op.stride)
        assert pads is not None
        dense = w.apply(replace(op, stride=(1,) * rank, padding=pads), x)
        return w.apply(ops.Index((ops.WHOLE, *((None, None, s) for s in op.stride), ops.WHOLE)), dense)
    mode = _mode(op.padding, (None,) * rank if w.node.name in w.job.graph.shared else sizes, op.span, op.stride)
    if mode is None and op.padding != "same":
        x = _reframed(w, x, op.padding)
    settings = [
        setting("kernel_size", compact(op.kernel[:-2])),
        option("strides", compact(op.stride), 1),
        option("padding", mode or "valid", "valid"),
        option("dilation_rate", compact(op.dilation), 1),
        fused_activation(w, op),
        option("use_bias", op.bias, True),
    ]
    if depthwise and rank < 3:
        multiplier = op.kernel[-1] // op.groups
        w.weights["kernel"] = w.weights["kernel"].reshape((*op.kernel[:-2], op.groups, multiplier))
        return w.layer(f"DepthwiseConv{rank}D", x, *settings, option("depth_multiplier", multiplier, 1), positional=1)
    filters = setting("filters", op.kernel[-1])
    return w.layer(f"Conv{rank}D", x, filters, *settings, option("groups", op.groups, 1), positional=2)


def _spread(w: Writer, x: Value, stride: Ints) -> Value:
    """Follow each pixel by `stride - 1` zeros."""
    channels = known(x.shape[-1:])[0]
    if max(stride) == 1:
        return x
    if stride == stride[:1] * 2:
        wide = w.apply(ops.Pad((*[(0, 0)] * 3, (0, channels * (stride[0] ** 2 - 1))), "constant", 0.0), x)
        return w.apply(ops.DepthToSpace(stride[0], channel_major=False), wide)
    for axis, step in enumerate(stride, 1):
        sizes = known(x.shape[1:])
        x = w.apply(ops.Reshape((None, int(np.prod(sizes[:axis])), 1, -1)), x)
        x = w.apply(ops.Pad(((0, 0), (0, 0), (0, step - 1), (0, 0)), "constant", 0.0), x)
        x = w.apply(ops.Reshape((None, *sizes[: axis - 1], sizes[axis - 1] * step, *sizes[axis:])), x)
    return x


def _as_convolution(w: Writer, op: ops.ConvTranspose, x: Value) -> Value:
    """Keras' layer has no groups, and on TensorFlow no dilation: convolve the spread input with the mirrored kernel."""
    *window, inputs, outputs = op.kernel
    rank = len(window)
    mirrored = w.weights["kernel"].then(lambda kernel: np.flip(kernel, identity(rank)), op.kernel)
    grouped = mirrored.reshape((*window, op.groups, inputs // op.groups, outputs))
    kernel = (*window, inputs // op.groups, op.groups * outputs)
    w.weights["kernel"] = grouped.transpose((*range(rank), rank + 1, rank, rank + 2)).reshape(kernel)
    pads = tuple((k - 1 - a, k - s - b) for k, s, (a, b) in zip(op.span, op.stride, op.crop, strict=True))
    plain = ops.Conv(kernel, (1,) * rank, ((0, 0),) * rank, op.dilation, op.groups, op.bias)
    return w.apply(plain, _reframed(w, _spread(w, x, op.stride), pads))


def conv_transpose(w: Writer, op: ops.ConvTranspose, x: Value) -> Result:
    if op.groups > 1 or max(op.dilation) > 1:
        return _as_convolution(w, op, x)
    rank, excess = len(op.stride), [k - s for k, s in zip(op.span, op.stride, strict=True)]
    valid, same = tuple((0, min(n, 0)) for n in excess), tuple((max(n, 0) // 2, n - max(n, 0) // 2) for n in excess)
    if op.crop not in (valid, same):
        # Zeros after the input extend the result, by a stride each; the rest is cropped.
        axes = list(zip(op.crop, valid, op.stride, strict=True))
        zeros = [max(-((after - end) // s), 0) for (_, after), (_, end), s in axes]
        full = w.apply(replace(op, crop=valid), _reframed(w, x, tuple((0, n) for n in zeros)))
        cuts = ((-before, end - after - n * s) for ((before, after), (_, end), s), n in zip(axes, zeros, strict=True))
        return _reframed(w, full, tuple(cuts))
    w.weights["kernel"] = w.weights["kernel"].transpose((*range(rank), rank + 1, rank))
    return w.layer(
        f"Conv{rank}DTranspose",
        x,
        setting("filters", op.kernel[-1]),
        setting("kernel_size", compact(op.kernel[:-2])),
        option("strides", compact(op.stride), 1),
        option("padding", "valid" if op.crop == valid else "same", "valid"),
        fused_activation(w, op),
        option("use_bias", op.bias, True),
        positional=2,
    )


def pool(w: Writer, op: ops.MaxPool | ops.AvgPool, x: Value) -> Result:
    rank, sizes = len(op.window), x.shape[1:-1]
    mode = _mode(op.padding, sizes, op.window, op.stride)
    if mode is None or (mode == "same" and isinstance(op, ops.AvgPool) and op.count_padding):
        pads = explicit(op.padding, sizes, op.window, op.stride) or explicit("same", known(sizes), op.window, op.stride)
        assert pads is not None
        if isinstance(op, ops.AvgPool) and not op.count_padding:
            counted = replace(op, count_padding=True)
            ones = w.apply(ops.Activation("ones_like"), w.apply(compose.along(rank + 2, rank + 1, (None, 1, 1)), x))
            return w.apply(ops.Elementwise("divide"), w.apply(counted, x), w.apply(counted, ones))
        # After a ReLU a zero cannot win, and a zero padding layer is what a reader expects.
        rectified = w.job.graph[w.node.inputs[0]].op in (ops.Activation("relu"), ops.Activation("relu6"))
        x, mode = _reframed(w, x, pads, 0.0 if rectified or isinstance(op, ops.AvgPool) else _LOWEST), "valid"
    return w.layer(
        f"{'Max' if isinstance(op, ops.MaxPool) else 'Average'}Pooling{rank}D",
        x,
        setting("pool_size", compact(op.window)),
        option("strides", None if op.stride == op.window else compact(op.stride), None),
        option("padding", mode, "valid"),
        positional=1,
    )


def adaptive_pool(w: Writer, op: ops.AdaptivePool, x: Value) -> Result:
    rank, sizes = len(op.size), x.shape[1:-1]
    if max(op.size) == 1:
        return w.job.lowerings[ops.Reduce](w, ops.Reduce(op.kind, identity(rank + 1)[1:], keepdims=True), x)
    if sizes == op.size:
        return x
    if all(n is not None and n % m == 0 for n, m in zip(sizes, op.size, strict=True)):
        window, none = tuple(n // m for n, m in zip(known(sizes), op.size, strict=True)), ((0, 0),) * rank
        plain = ops.MaxPool(window, window, none) if op.kind == "max" else ops.AvgPool(window, window, none, False)
        return pool(w, plain, x)
    if op.kind == "max" and 1 in (*sizes, *op.size) and None not in sizes:
        # Keras' layer tries a window longer than such an axis, and fails. Take each place in the windows instead.
        for axis, (n, m) in enumerate(zip(known(sizes), op.size, strict=True), 1):
            windows = [range(i * n // m, -(-(i + 1) * n // m)) for i in range(m)]
            places = [tuple(window[i % len(window)] for window in windows) for i in range(max(map(len, windows)))]
            taps = [w.apply(ops.Take(axis, indices), x) for indices in places]
            x = w.apply(ops.Elementwise("maximum"), *taps) if len(taps) > 1 else taps[0]
        return x
    kind = f"Adaptive{'Max' if op.kind == 'max' else 'Average'}Pooling{rank}D"
    return w.layer(kind, x, setting("output_size", compact(op.size)), positional=1)


def pad(w: Writer, op: ops.Pad, x: Value) -> Result:
    rank, inner = len(op.pads) - 2, op.pads[1:-1]
    spatial = 1 <= rank <= 3 and op.pads[0] == op.pads[-1] == (0, 0)
    if op.mode == "constant" and spatial and op.value == 0:
        sides = compact(tuple(side for pair in inner for side in pair))
        padding = inner if rank > 1 and isinstance(sides, tuple) else sides
        return w.layer(f"ZeroPadding{rank}D", x, setting("padding", padding), positional=1)
    if op.mode == "constant":
        return w.function("pad", x, pad_width=op.pads, constant_values=min(max(op.value, _LOWEST), -_LOWEST))
    small = all(n is None or max(pair) < n for n, pair in zip(x.shape, op.pads, strict=True))
    if op.mode == "reflect" and spatial and small and rank < 3:  # the torch backend cannot reflect a volume
        return w.function("pad", x, pad_width=op.pads, mode="reflect")
    return compose.pad_with_copies(w.apply, op, x)


def _resize_corners(w: Writer, op: ops.Resize, x: Value) -> Value:
    """The steps that the emitted function `resize_corners` takes, written as one call of it."""

    def apply(step: ops.Op, *inputs: Value) -> Value:
        if not isinstance(step, ops.Elementwise):
            return w.apply(step, *inputs)
        made = w.function(step.operator, *map(operand, inputs))  # an op, which unlike a layer needs no name
        return Value(made.variable, inputs[0].shape, made)

    start = len(w.routine.body)
    y = compose.resize_by_taking(apply, op, x)
    if y is not x:
        source = call("resize_corners", x.expression, Literal(y.shape[1:-1], "size"))
        w.routine.body[start:] = [replace(w.routine.body[-1], value=source)]
    return y


def resize(w: Writer, op: ops.Resize, x: Value) -> Result:
    rank, sizes = len(op.size), x.shape[1:-1]
    if not op.relative and all(n is not None and m % n == 0 for n, m in zip(sizes, op.size, strict=True)):
        op = replace(op, relative=True, size=tuple(m // n for n, m in zip(known(sizes), op.size, strict=True)))
    method = "nearest" if op.method == "nearest" else "bilinear"
    native = rank == 2 and op.grid == "half_pixel"
    if op.relative and (native or method == "nearest"):
        interpolation = [option("interpolation", method, "nearest")] if rank == 2 else []
        return w.layer(f"UpSampling{rank}D", x, setting("size", compact(op.size)), *interpolation, positional=1)
    # Keras' backends break the ties of a nearest resize differently, so fixed sizes get their pixels spelled out.
    if native and (method == "bilinear" or None in sizes):
        size = setting("height", op.size[0]), setting("width", op.size[1])
        return w.layer("Resizing", x, *size, option("interpolation", method, "bilinear"), positional=2)
    return _resize_corners(w, op, x) if op.grid == "corners" else compose.resize_by_taking(w.apply, op, x)


def depth_to_space(w: Writer, op: ops.DepthToSpace, x: Value) -> Result:
    if op.factor == 1:
        return x
    x = compose.other_depth_order(w.apply, op, x) if op.channel_major else x
    return w.function("depth_to_space", x, block_size=op.factor)
