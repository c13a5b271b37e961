"""Preprocessing and resizing"""

from typing import Any, Literal

import numpy as np

from weightport.backends.keras.read.call import Call, DataFormat, Value, per_axis, positives, reads
from weightport.backends.keras.read.layers.arithmetic import combine
from weightport.backends.keras.read.layers.indexing import cut
from weightport.backends.keras.read.layers.training import noise
from weightport.backends.keras.read.network import Refusal
from weightport.ir import ops
from weightport.ir.shapes import Ints, expect, known
from weightport.ir.weights import Array

Interpolation = Literal["nearest", "bilinear"]  # Keras' other methods give a different result on each backend
_SMALLEST_DEVIATION = 1e-7
_FEW = 16  # up to this many numbers are written out in the source
_WELL_CONDITIONED = 50  # beyond this offset, `x * scale + offset` loses digits that `(x - mean) / deviation` keeps


def _per_channel(x: Value, *arrays: Array) -> list[tuple[float, ...]] | None:
    """Each array as one number, or as one for each place on the axis that is held last, if all of them are that."""
    for array in arrays:
        varying = [axis for axis, n in enumerate(array.shape, x.rank - array.ndim) if n != 1]
        if array.ndim > x.rank or array.size > _FEW or varying not in ([], list(x.layout[-1:])):
            return None
        if varying and array.size != x.tensor.shape[-1]:
            return None
    return [tuple(array.ravel().tolist()) for array in arrays]


def _affine(call: Call, x: Value, scale: Array, offset: Array) -> Value:
    if numbers := _per_channel(x, scale, offset):
        return call.each(ops.Rescale(*numbers), x)
    return combine(call, "add", combine(call, "multiply", x, scale), offset)


@reads("Rescaling")
def rescaling(call: Call, x: Value, scale: Array, offset: Array | None = None) -> Value:
    if scale.ndim == 1 and x.rank == 4 and x.shape[1] == scale.size != x.shape[3]:
        scale = scale[:, None, None]  # as Keras does when its global setting, which no file records, is channels-first
    return _affine(call, x, scale, np.zeros(()) if offset is None else offset)


@reads("Normalization")
def normalization(
    call: Call,
    x: Value,
    axis: int | Ints | None = -1,
    mean: Array | None = None,
    variance: Array | None = None,
    invert: bool = False,
) -> Value:
    axes = sorted(set(positives(() if axis is None else axis, x.rank)))
    shape = known(x.shape[item] for item in axes)
    if mean is None or variance is None:
        slots = [call.weight(size, statistic=True) for size in (shape, shape, ())]
        if call.layer.stored is None:
            call.reading.lacked_values = True
            mean, variance = np.zeros(()), np.ones(())
        else:
            expect([weight.shape for weight in call.layer.stored[:2]] == [shape, shape], "its statistics do not fit")
            mean, variance = (slot.array().astype(np.float64) for slot in slots[:2])

    def spread(array: Array) -> Array:
        sizes = [n for n in array.shape if n != 1] if array.ndim > len(axes) else array.shape
        expect(len(sizes) <= len(axes), f"statistics of the shape {list(array.shape)} do not fit the axes {axes}")
        placed = dict(zip(reversed(axes), reversed(sizes), strict=False))
        return array.reshape([placed.get(item, 1) for item in range(min(placed, default=x.rank), x.rank)])

    expect(np.isfinite(mean).all() and (variance >= 0).all(), "its mean is not finite, or its variance is negative")
    mean, deviation = spread(mean), np.maximum(np.sqrt(spread(variance)), _SMALLEST_DEVIATION)
    if invert:
        return _affine(call, x, deviation, mean)
    if _per_channel(x, mean, deviation) and np.abs(mean / deviation).max() < _WELL_CONDITIONED:
        return _affine(call, x, 1 / deviation, -mean / deviation)
    return combine(call, "divide", combine(call, "subtract", x, mean), deviation)


@reads("UpSampling#D")
def upsampling(
    call: Call, x: Value, size: int | Ints = 2, data_format: DataFormat = None, interpolation: Interpolation = "nearest"
) -> Value:
    if interpolation == "bilinear" and call.reading.before_2_4:
        call.note("Bilinear upsampling is read as today's Keras does it; Keras on TensorFlow 1 sampled on another grid")
    return call.each(_resize(per_axis(size, call.dimensions), True, interpolation), call.image(x, data_format))


def _resize(size: Ints, relative: bool, interpolation: Interpolation) -> ops.Resize:
    return ops.Resize(size, relative, "nearest" if interpolation == "nearest" else "linear", "half_pixel")


def _centre(call: Call, x: Value, size: Ints) -> Value:
    axes = zip(x.layout[1:3], known(x.tensor.shape[1:3]), size, strict=True)
    return cut(call, x, {axis: slice((n - m) // 2, (n - m) // 2 + m) for axis, n, m in axes if n != m})


@reads(operations="Resize")
def resize(
    call: Call,
    x: Value,
    size: tuple[int, int],
    interpolation: Interpolation = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: Literal["constant"] = "constant",
    fill_value: float = 0.0,
    data_format: DataFormat = None,
) -> Value:
    x = call.image(x, data_format, 2)
    expect(min(size) > 0, f"cannot resize to {list(size)}")
    if crop_to_aspect_ratio or pad_to_aspect_ratio:
        have = known(x.tensor.shape[1:3])
        fitting = (have[1] * size[0] // size[1], have[0] * size[1] // size[0])
        if crop_to_aspect_ratio:
            x = _centre(call, x, tuple(max(min(pair), 1) for pair in zip(have, fitting, strict=True)))
        elif any(sides := [max(m - n, 0) // 2 for n, m in zip(have, fitting, strict=True)]):
            x = call.each(ops.Pad(((0, 0), *((n, n) for n in sides), (0, 0)), "constant", fill_value), x)
    shrinks = any(n is None or n > m for n, m in zip(x.tensor.shape[1:3], size, strict=True))
    if antialias and shrinks and interpolation == "bilinear":
        raise Refusal("antialiased shrinking is not supported")
    return x if x.tensor.shape[1:3] == size else call.each(_resize(size, False, interpolation), x)


@reads("Resizing")
def resizing(
    call: Call,
    x: Value,
    height: int,
    width: int,
    interpolation: Interpolation = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: Literal["constant"] = "constant",
    fill_value: float = 0.0,
    data_format: DataFormat = None,
) -> Value:
    aspect = (crop_to_aspect_ratio, pad_to_aspect_ratio, fill_mode, fill_value)
    return resize(call, x, (height, width), interpolation, antialias, *aspect, data_format)


@reads(operations="ResizeV1")
def legacy_resize(
    call: Call,
    x: Value,
    size: tuple[int, int],
    interpolation: Interpolation,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    if half_pixel_centers and not align_corners:
        return resize(call, x, size, interpolation)
    if (interpolation == "bilinear") != align_corners:
        raise Refusal("TensorFlow 1's sampling grid is supported for nearest, and for bilinear with align_corners")
    op = ops.Resize(size, False, "linear", "corners") if align_corners else ops.Resize(size, False, "nearest", "floor")
    return call.each(op, call.image(x, None, 2))


@reads("CenterCrop")
def center_crop(call: Call, x: Value, height: int, width: int, data_format: DataFormat = None) -> Value:
    x = call.image(x, data_format, 2)
    if all(n >= m for n, m in zip(known(x.tensor.shape[1:3]), (height, width), strict=True)):
        return _centre(call, x, (height, width))
    return resize(call, x, (height, width), crop_to_aspect_ratio=True, data_format=data_format)


@reads("RandomCrop")
def random_crop(call: Call, x: Value, height: int, width: int, data_format: DataFormat = None, **_: Any) -> Value:
    x = call.image(x, data_format, 2)
    if call.training or (call.reading.major >= 3 and x.tensor.shape[1:3] != (height, width)):
        raise Refusal("is random here, or does in inference what differs between versions of Keras 3; use CenterCrop")
    x = noise(call, x)
    return resize(call, x, (height, width), crop_to_aspect_ratio=True, data_format=data_format)
