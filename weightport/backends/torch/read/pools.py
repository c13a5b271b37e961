"""Pooling, padding and resampling."""

import math
from typing import Any

import numpy as np

from weightport.backends.torch.read.call import Call, reads
from weightport.backends.torch.read.layers import per_axis, with_earlier_padding
from weightport.backends.torch.read.pointwise import times
from weightport.backends.torch.read.rearrange import sliced
from weightport.backends.torch.read.values import Static, View, refuse_unless
from weightport.ir import ops
from weightport.ir.shapes import Ints, Pads, ceil_padding, slide
from weightport.ir.weights import Array

_RANKS = ("1d", "2d", "3d")
_NEAREST = [f"{name}{rank}" for name in ("upsample_nearest", "_upsample_nearest_exact") for rank in _RANKS]
_LINEAR = ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")


def _window(call: Call, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool) -> tuple[Ints, Ints, Pads]:
    rank = int(call.name.removesuffix("_with_indices")[-2])
    window, steps, pads = (per_axis(sizes, rank) for sizes in (kernel_size, stride or kernel_size, padding))
    return window, steps, ceil_padding(pads, window, steps) if ceil_mode else tuple((p, p) for p in pads)


@reads("Pooling", *(f"max_pool{rank}{suffix}" for rank in _RANKS for suffix in ("", "_with_indices")))
def _max_pool(call: Call, x: View, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> View:
    window, steps, pads = _window(call, kernel_size, stride, padding, ceil_mode)
    refuse_unless(set(per_axis(dilation, 1)) == {1}, f"has dilation={dilation}")
    x = call.image(x, len(window))
    tensor, wider = with_earlier_padding(x.tensor, pads, -math.inf)
    if any(max(pair) >= size for pair, size in zip(wider, window, strict=True)):  # some window would be all padding
        tensor, wider = x.tensor, pads
    return x.holding(call.apply(ops.MaxPool(window, steps, wider), tensor))


@reads("Pooling", *(f"avg_pool{rank}" for rank in _RANKS))
def _avg_pool(
    call: Call,
    x: View,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> Any:
    window, steps, pads = _window(call, kernel_size, stride, padding, ceil_mode)
    x = call.image(x, len(window))
    if divisor_override:
        mean = x.holding(call.apply(ops.AvgPool(window, steps, pads, True), x.tensor))
        return times(call, mean, math.prod(window) / divisor_override)
    tensor, own = x.tensor, tuple((p, p) for p, _ in pads)
    counted = count_include_pad and any(p for p, _ in pads)
    sizes = x.shape[2:]
    if counted and ceil_mode:
        fits = all(n + 2 * p >= k for n, (p, _), k in zip(sizes, own, window, strict=True))
        if fits and slide(sizes, window, steps, own) == call.shape[2:]:
            pads = own
        else:  # the padding counts, but what a last window has beyond it does not
            tensor = call.apply(ops.Pad(((0, 0), *own, (0, 0)), "constant", 0.0), tensor)
            pads, counted = tuple((0, after - before) for before, after in pads), False
    return x.holding(call.apply(ops.AvgPool(window, steps, pads, counted), tensor))


@reads("Pooling", *(f"adaptive_{kind}_pool{rank}" for kind in ("avg", "max") for rank in _RANKS))
def _adaptive_pool(call: Call, x: View, output_size: Any) -> View:
    x, size = call.image(x, int(call.name[-2])), call.shape[2:]
    kind: Any = "mean" if "avg" in call.name else "max"
    whole = ops.Reduce(kind, tuple(range(1, x.rank - 1)), True)
    return x.holding(call.apply(whole if set(size) == {1} else ops.AdaptivePool(kind, size), x.tensor))


@reads("Padding and resampling", "pad", "constant_pad_nd")
def _pad(call: Call, x: View, pad: list[int], mode: Any = "constant", value: float | None = None) -> View:
    x = call.plain(x)
    pads = [(0, 0)] * x.rank
    for index, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True)):  # last dimension first
        dim = x.rank - 1 - index
        if min(before, after) < 0:
            refuse_unless(mode == "constant" or max(before, after) <= 0, f"crops and pads one axis in {mode!r} mode")
            x = sliced(call, x, dim, max(-before, 0), after if after < 0 else None)
        if max(before, after) > 0:
            pads[x.axis(dim)] = (max(before, 0), max(after, 0))
    if not any(map(any, pads)):
        return x
    return x.holding(call.apply(ops.Pad(tuple(pads), mode, float(value or 0)), x.tensor))


def _response(call: Call, x: View, axis: int, signals: Any) -> Array:
    """What the op itself makes of some signals along one spatial axis. Every resampler here is separable."""
    rank, arguments = x.rank - 2, call.step.arguments
    shape = [2] * rank
    shape[axis] = signals.shape[1]
    image = signals.reshape(1, len(signals), *(-1 if i == axis else 1 for i in range(rank))).expand(1, -1, *shape)
    for name, neutral in (("output_size", 2), ("scale_factors", 1.0)):
        if arguments[name] is not None:
            arguments[name] = [value if i == axis else neutral for i, value in enumerate(arguments[name])]
    result = call.step.target(image.contiguous(), *list(arguments.values())[1:])
    array: Array = result[0].movedim(1 + axis, 1).reshape(len(signals), result.shape[2 + axis], -1)[..., 0].numpy()
    return array


def _resize(call: Call, x: View, method: Any, grid: Any) -> View:
    pairs = list(zip(x.shape[2:], call.shape[2:], strict=True))
    if all(n == o for n, o in pairs):
        return x
    whole = all(o % n == 0 for n, o in pairs)
    size = tuple(o // n if whole else o for n, o in pairs)
    grid = "half_pixel" if whole and grid == "floor" else grid  # the two agree there
    return x.holding(call.apply(ops.Resize(size, whole, method, grid), x.tensor))


@reads("Padding and resampling", *_NEAREST)
def _nearest(call: Call, x: View, output_size: Any, scale_factors: Any) -> View:
    import torch

    x = call.image(x)
    picks = [_response(call, x, axis, torch.arange(n)[None].float())[0] for axis, n in enumerate(x.shape[2:])]
    # PyTorch finds positions in float32 and from the scale as given, so it can stray from its own formula.
    half = "exact" in call.name
    stated = [(2 * np.arange(o) + half) * n // (2 * o) for n, o in zip(x.shape[2:], call.shape[2:], strict=True)]
    if all(map(np.array_equal, picks, stated)):
        return _resize(call, x, "nearest", "half_pixel" if half else "floor")
    for axis, indices in enumerate(picks, 1):
        x = x.holding(call.apply(ops.Take(axis, tuple(map(int, indices))), x.tensor))
    return x


@reads("Padding and resampling", *_LINEAR, "upsample_bicubic2d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa")
def _interpolate(call: Call, x: View, output_size: Any, align_corners: bool, scale_factors: Any) -> View:
    import torch

    x = call.image(x)
    scaled = zip(x.shape[2:], call.shape[2:], scale_factors or (), strict=False)
    if call.name in _LINEAR and (align_corners or all(math.isclose(n * scale, o) for n, o, scale in scaled)):
        return _resize(call, x, "linear", "corners" if align_corners else "half_pixel")
    letters = f"b{'dhw'[5 - x.rank :]}c"
    for axis, n in enumerate(x.shape[2:]):
        matrix = Static.of(torch.from_numpy(_response(call, x, axis, torch.eye(n, dtype=torch.float64))))
        letter = letters[1 + axis]
        op = ops.Einsum(f"{letters},{letter}o->{letters.replace(letter, 'o')}")
        x = x.holding(call.apply(op, x.tensor, call.stored(matrix)))
    return x
