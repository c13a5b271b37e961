"""Convolution"""

from typing import Literal

import numpy as np

from weightport.backends.keras.read.call import Call, DataFormat, Operand, Value, per_axis, reads
from weightport.backends.keras.read.layers.activation import Activation, activate
from weightport.backends.keras.read.network import Refusal
from weightport.ir import ops
from weightport.ir.shapes import Ints, Padding, expect, identity, known, span
from weightport.ir.weights import Weight

Size = int | Ints
PaddingMode = Literal["valid", "same", "causal", "full"]


def flipped(kernel: Weight) -> Weight:
    """Theano convolves where every other backend correlates."""
    return kernel.then(lambda array: np.flip(array, tuple(range(array.ndim - 2))), kernel.shape)


def swap_channels(kernel: Weight) -> Weight:
    rank = len(kernel.shape)
    return kernel.transpose((*identity(rank - 2), rank - 1, rank - 2))


def _padding(call: Call, mode: PaddingMode, extent: Ints) -> Padding:
    if mode == "same":
        # Theano pads by half the kernel whatever the stride, and an odd pixel goes at the start.
        return tuple((k // 2, (k - 1) // 2) for k in extent) if call.reading.theano else "same"
    return tuple((k - 1 if mode != "valid" else 0, k - 1 if mode == "full" else 0) for k in extent)


def _kernel(call: Call, shape: Ints, data_format: DataFormat) -> Weight:
    """The layer's next weight, as `[*window, in, out]`."""
    window = shape[:-2]
    if call.reading.major == 1 and data_format == "channels_first":
        kernel = call.weight((shape[-1], shape[-2], *window)).transpose((*range(2, len(shape)), 1, 0))
    elif call.reading.major == 1 and len(window) == 1:
        kernel = call.weight((*window, 1, *shape[1:])).reshape(shape)
    else:
        kernel = call.weight(shape)
    if call.reading.theano is None and max(window) > 1:
        call.note(
            "Keras 1 does not record its backend. Kernels are read as TensorFlow's; if Theano trained them, "
            "set the weight file's HDF5 attribute `backend` to `theano`"
        )
    if call.reading.theano and max(window) > 1:
        call.note("Kernels were flipped, as Theano trained them; no current Keras does that, so it will disagree")
        return flipped(kernel)
    return kernel


def convolve(
    call: Call,
    x: Value,
    kernel: Weight,
    bias: bool,
    strides: Size = 1,
    padding: PaddingMode = "valid",
    dilation: Size = 1,
    part: str | None = None,
) -> Value:
    """`x` is held channels-last. The number of groups follows from the kernel."""
    count = x.rank - 2
    expect(len(kernel.shape) == x.rank, f"the kernel {list(kernel.shape)} does not fit")
    dilation = per_axis(dilation, count)
    pads = _padding(call, padding, span(kernel.shape[:-2], dilation))
    op = ops.Conv(kernel.shape, per_axis(strides, count), pads, dilation, _channels(x) // kernel.shape[-2], bias)
    weights = {"kernel": kernel, "bias": call.weight(kernel.shape[-1:])} if bias else {"kernel": kernel}
    return call.each(op, x, weights, part)


def _channels(x: Value) -> int:
    return known(x.tensor.shape[-1:])[0]


def _as_groups(kernel: Weight) -> Weight:
    """A depthwise kernel `[*window, in, multiplier]`, as that of a convolution with a group for each channel."""
    expect(len(kernel.shape) > 2, f"bad kernel {list(kernel.shape)}")
    return kernel.reshape((*kernel.shape[:-2], 1, kernel.shape[-2] * kernel.shape[-1]))


@reads("Conv#D")
def convolution(
    call: Call,
    x: Value,
    filters: int,
    kernel_size: Size,
    strides: Size = 1,
    padding: PaddingMode = "valid",
    data_format: DataFormat = None,
    dilation_rate: Size = 1,
    groups: int = 1,
    activation: Activation = None,
    use_bias: bool = True,
) -> Value:
    x = call.image(x, data_format)
    expect(groups > 0 and _channels(x) % groups == 0, f"{groups} groups do not divide {_channels(x)} channels")
    kernel = _kernel(call, (*per_axis(kernel_size, call.dimensions), _channels(x) // groups, filters), data_format)
    return activate(call, convolve(call, x, kernel, use_bias, strides, padding, dilation_rate), activation)


@reads("DepthwiseConv1D DepthwiseConv2D")
def depthwise(
    call: Call,
    x: Value,
    kernel_size: Size,
    strides: Size = 1,
    padding: PaddingMode = "valid",
    depth_multiplier: int = 1,
    data_format: DataFormat = None,
    dilation_rate: Size = 1,
    groups: Literal[1] = 1,
    activation: Activation = None,
    use_bias: bool = True,
) -> Value:
    x = call.image(x, data_format)
    kernel = _kernel(call, (*per_axis(kernel_size, call.dimensions), _channels(x), depth_multiplier), data_format)
    return activate(call, convolve(call, x, _as_groups(kernel), use_bias, strides, padding, dilation_rate), activation)


@reads("SeparableConv1D SeparableConv2D")
def separable(
    call: Call,
    x: Value,
    filters: int,
    kernel_size: Size,
    strides: Size = 1,
    padding: PaddingMode = "valid",
    depth_multiplier: int = 1,
    data_format: DataFormat = None,
    dilation_rate: Size = 1,
    groups: Literal[1] = 1,
    activation: Activation = None,
    use_bias: bool = True,
) -> Value:
    x = call.image(x, data_format)
    kernel = _kernel(call, (*per_axis(kernel_size, call.dimensions), _channels(x), depth_multiplier), data_format)
    x = convolve(call, x, _as_groups(kernel), False, strides, padding, dilation_rate, "depthwise")
    kernel = _kernel(call, (*per_axis(1, call.dimensions), _channels(x), filters), data_format)
    return activate(call, convolve(call, x, kernel, use_bias, part="pointwise"), activation)


@reads("Conv#DTranspose")
def transposed(
    call: Call,
    x: Value,
    filters: int,
    kernel_size: Size,
    strides: Size = 1,
    padding: Literal["valid", "same"] = "valid",
    output_padding: Size | None = None,
    data_format: DataFormat = None,
    dilation_rate: Size = 1,
    groups: Literal[1] = 1,
    activation: Activation = None,
    use_bias: bool = True,
    output_shape: tuple[int | None, ...] | None = None,
) -> Value:
    x, count = call.image(x, data_format), call.dimensions
    window, stride, dilation = (per_axis(size, count) for size in (kernel_size, strides, dilation_rate))
    extras = (None,) * count if output_padding is None else per_axis(output_padding, count)
    crop = []
    for k, s, extra in zip(span(window, dilation), stride, extras, strict=True):
        if padding == "valid":
            cut = min(k - s, 0) if extra is None else -extra
        else:
            cut = k - s if extra is None else k - k % 2 - extra
        before = k // 2 if call.reading.theano and padding == "same" else max(cut, 0) // 2
        crop.append((before, cut - before))
    if call.reading.major == 1:  # which stored this kernel as it did the others
        kernel = _kernel(call, (*window, _channels(x), filters), data_format)
    else:
        kernel = swap_channels(_kernel(call, (*window, filters, _channels(x)), data_format))
    weights = {"kernel": kernel, "bias": call.weight((filters,))} if use_bias else {"kernel": kernel}
    y = call.each(ops.ConvTranspose(kernel.shape, stride, tuple(crop), dilation, 1, use_bias), x, weights)
    if output_shape and output_shape[1 - y.rank :] != y.shape[1:]:
        raise Refusal(f"its output_shape {list(output_shape)} is not the {list(y.shape)} that its padding gives")
    return activate(call, y, activation)


@reads(operations="Conv DepthwiseConv")
def convolution_op(
    call: Call,
    x: Value,
    kernel: Operand,
    strides: Size = 1,
    padding: Literal["valid", "same"] = "valid",
    data_format: DataFormat = None,
    dilation_rate: Size = 1,
) -> Value:
    """Convolve with a kernel that is an argument: a constant, or a variable of a traced layer."""
    if isinstance(kernel, Value) and not isinstance(kernel.tensor.op, ops.Parameter):
        raise Refusal("its kernel is computed; only a variable or a constant is supported")
    expect(len(kernel.shape) > 2 and 0 not in kernel.shape, f"bad kernel {list(kernel.shape)}")
    weight = kernel.tensor.weights["value"] if isinstance(kernel, Value) else Weight.of(kernel)
    x, as_groups = call.image(x, data_format, len(weight.shape) - 2), call.kind == "DepthwiseConv"
    y = convolve(call, x, _as_groups(weight) if as_groups else weight, False, strides, padding, dilation_rate)
    y.tensor.trainable = isinstance(kernel, Value) and kernel.tensor.trainable
    if isinstance(kernel, Value):
        y.tensor.tie = (kernel.tensor.tie, as_groups)
    return y
