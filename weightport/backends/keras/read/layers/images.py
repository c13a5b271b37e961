"""Functions of images"""

import math
from typing import Literal

import numpy as np

from weightport.backends.keras.read.call import Call, Value, per_axis, reads
from weightport.backends.keras.read.layers.arithmetic import combine
from weightport.backends.keras.read.layers.convolution import Size, convolve
from weightport.backends.keras.read.layers.indexing import cut, tile
from weightport.backends.keras.read.layers.pooling import deviation, reduce
from weightport.backends.keras.read.layers.shaping import pad
from weightport.ir import ops
from weightport.ir.shapes import expect, known
from weightport.ir.weights import Weight
from weightport.limits import MAX_NODES, check_limit

ChannelsLast = Literal["channels_last", None]
_LUMA = np.array([0.2989, 0.5870, 0.1140])
_LARGEST_PATCH = 8192  # its kernel has the square of this many values


@reads(operations="ExtractPatches")
def patches(
    call: Call,
    x: Value,
    size: Size,
    strides: Size | None = None,
    dilation_rate: Size = 1,
    padding: Literal["valid", "same"] = "valid",
    data_format: ChannelsLast = None,
) -> Value:
    """A convolution whose kernel copies each value of the window."""
    window = (*per_axis(size, 2), *known(x.shape[-1:]))
    expect(min(window) > 0, "sizes have to be positive")
    count = math.prod(window)
    check_limit("The number of values in a patch", count, _LARGEST_PATCH)
    kernel = Weight((*window, count), lambda: np.eye(count, dtype=np.float32).reshape(*window, count))
    y = convolve(call, call.image(x, None, 2), kernel, False, strides or size, padding, dilation_rate)
    y.tensor.trainable = False
    return y


@reads(operations="LocalResponseNormalization")
def local_response(
    call: Call, x: Value, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Value:
    """TensorFlow's, which does not divide alpha by the size of the window."""
    expect(x.rank == 4 and depth_radius >= 0, "takes images and a radius that is not negative")
    (channels,) = known(x.shape[3:])
    radius = min(depth_radius, channels - 1)
    check_limit("The number of layers", 2 * radius, MAX_NODES)
    squares = pad(call, call.each(ops.Activation("square"), x), 0.0, (0, 0, 0, (radius, radius)))
    shifted = [cut(call, squares, {3: slice(i, i + channels)}) for i in range(2 * radius + 1)]
    total = call.each(ops.Rescale((alpha,), (bias,)), combine(call, "add", *shifted) if radius else shifted[0])
    return combine(call, "divide", x, combine(call, "power", total, beta))


@reads(operations="PerImageStandardization")
def standardise(call: Call, x: Value) -> Value:
    axes, floor = (-3, -2, -1), math.prod(known(x.shape[-3:])) ** -0.5
    spread = call.each(ops.Clip(floor, None), deviation(call, x, axes, True))
    return combine(call, "divide", combine(call, "subtract", x, reduce(call, "mean", x, axes, True)), spread)


@reads(operations="RGBToGrayscale")
def to_gray(call: Call, x: Value, data_format: ChannelsLast = None) -> Value:
    expect(x.shape[-1:] == (3,), "takes 3 channels")
    return reduce(call, "sum", combine(call, "multiply", x, _LUMA), -1, True)


@reads(operations="GrayscaleToRgb")
def to_colour(call: Call, x: Value) -> Value:
    return tile(call, x, 3)
