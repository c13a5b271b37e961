"""Padding and resampling."""

import math
from typing import Any

import numpy as np

from weightport.backends.torch.read.call import Call, reads
from weightport.backends.torch.read.rearrange import sliced
from weightport.backends.torch.read.values import Static, View, refuse_unless
from weightport.ir import ops
from weightport.ir.weights import Array

_NEAREST = [f"{name}{rank}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)]
_LINEAR = ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")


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
