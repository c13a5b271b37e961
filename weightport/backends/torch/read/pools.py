"""Pooling, unpooling and patches."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from weightport.backends.torch.read.call import Call, reads
from weightport.backends.torch.read.layers import per_axis, with_earlier_padding
from weightport.backends.torch.read.pointwise import combine, times
from weightport.backends.torch.read.rearrange import concatenated, unsqueezed
from weightport.backends.torch.read.values import View, refuse_unless
from weightport.ir import ops
from weightport.ir.shapes import Ints, Pads, ceil_padding, known, slide, span
from weightport.ir.tensor import Tensor

_RANKS = ("1d", "2d", "3d")


def _window(x: View, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool) -> tuple[Ints, Ints, Pads]:
    window, steps, pads = (per_axis(sizes, x.rank - 2) for sizes in (kernel_size, stride or kernel_size, padding))
    return window, steps, ceil_padding(pads, window, steps) if ceil_mode else tuple((p, p) for p in pads)


@dataclass(frozen=True)
class Winners:
    """The indices that a max pool returns, which serve for unpooling alone."""

    before: View
    after: View


def _lifted(call: Call, x: View) -> View:
    """A pool's input, channels last. A pool takes one without channels too."""
    rank = int(call.name.removesuffix("_with_indices")[-2])
    return call.image(unsqueezed(x, 1) if x.rank == rank + 1 else x, rank)


def _taps(call: Call, x: View, window: Ints, stride: Ints, dilation: Ints, sizes: Ints) -> list[View]:
    """For each place in a window, the values that it meets as the window slides to give `sizes`."""
    taps = []
    for place in np.ndindex(window):
        ranges = [
            (i * d, i * d + (o - 1) * s + 1, s) for i, d, o, s in zip(place, dilation, sizes, stride, strict=True)
        ]
        taps.append(x.holding(call.apply(ops.Index((ops.WHOLE, *ranges, ops.WHOLE)), x.tensor)))
    return taps


@reads("Pooling", *(f"max_pool{rank}{suffix}" for rank in _RANKS for suffix in ("", "_with_indices")))
def _max_pool(call: Call, x: View, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Any:
    x = _lifted(call, x)
    window, steps, pads = _window(x, kernel_size, stride, padding, ceil_mode)
    dilation = per_axis(dilation, len(window))
    if max(dilation) > 1:
        pads = tuple((p, p + (s - 1) * ceil_mode) for (p, _), s in zip(pads, steps, strict=True))
        x = x.holding(call.apply(ops.Pad(((0, 0), *pads, (0, 0)), "constant", -math.inf), x.tensor))
        taps = _taps(call, x, window, steps, dilation, call.shape[-len(window) :])
        return call.reshaped(combine(call, "maximum", *taps) if len(taps) > 1 else taps[0], call.shape)
    tensor, wider = with_earlier_padding(x.tensor, pads, -math.inf)
    if any(max(pair) >= size for pair, size in zip(wider, window, strict=True)):  # some window would be all padding
        tensor, wider = x.tensor, pads
    y = call.reshaped(x.holding(call.apply(ops.MaxPool(window, steps, wider), tensor)), call.shape)
    tiles = window == steps == (window[0],) * 2 and not any(map(any, wider)) and y.rank == 4
    return [y, Winners(x, y)] if tiles and call.name.endswith("indices") else y


@reads("Pooling", "max_unpool2d")
def _max_unpool(call: Call, x: View, indices: Any, output_size: Any) -> View:
    refuse_unless(isinstance(indices, Winners), "needs the indices of a max pool whose square windows tile its input")
    before, after, pool = indices.before, indices.after, indices.after.tensor.op
    refuse_unless(tuple(output_size) == before.shape[2:], "gives another size than its pool took")
    x, parts = call.image(x, 2), list[Tensor]()
    left: Any = 1.0  # of several equal values, the first wins
    for tap in _taps(call, before, pool.window, pool.stride, (1, 1), after.shape[2:]):
        loses = times(call, combine(call, "greater", after, tap), left)
        parts.append(call.image(times(call, x, combine(call, "subtract", left, loses))).tensor)
        left = loses
    tensor = call.apply(ops.DepthToSpace(pool.window[0], False), call.apply(ops.Concatenate(3), *parts))
    pads = ((0, 0), *((0, size % pool.window[0]) for size in output_size), (0, 0))
    return x.holding(call.apply(ops.Pad(pads, "constant", 0.0), tensor) if any(map(any, pads)) else tensor)


@reads("Shapes", "im2col")
def _patches(call: Call, x: View, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> View:
    x = call.image(x, 2)
    (window, steps, pads), dilation = _window(x, kernel_size, stride, padding, False), per_axis(dilation, 2)
    sizes = slide(x.shape[2:], span(window, dilation), steps, pads)
    x = x.holding(call.apply(ops.Pad(((0, 0), *pads, (0, 0)), "constant", 0.0), x.tensor))
    taps = [unsqueezed(tap, 2) for tap in _taps(call, x, window, steps, dilation, known(sizes))]
    return call.reshaped(concatenated(call, taps, 2), call.shape)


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
    x = _lifted(call, x)
    window, steps, pads = _window(x, kernel_size, stride, padding, ceil_mode)
    if divisor_override:
        mean = x.holding(call.apply(ops.AvgPool(window, steps, pads, True), x.tensor))
        return times(call, call.reshaped(mean, call.shape), math.prod(window) / divisor_override)
    tensor, own = x.tensor, tuple((p, p) for p, _ in pads)
    counted = count_include_pad and any(p for p, _ in pads)
    sizes = x.shape[2:]
    if counted and ceil_mode:
        fits = all(n + 2 * p >= k for n, (p, _), k in zip(sizes, own, window, strict=True))
        if fits and slide(sizes, window, steps, own) == call.shape[-len(window) :]:
            pads = own
        else:  # the padding counts, but what a last window has beyond it does not
            tensor = call.apply(ops.Pad(((0, 0), *own, (0, 0)), "constant", 0.0), tensor)
            pads, counted = tuple((0, after - before) for before, after in pads), False
    return call.reshaped(x.holding(call.apply(ops.AvgPool(window, steps, pads, counted), tensor)), call.shape)


@reads("Pooling", *(f"adaptive_{kind}_pool{rank}" for kind in ("avg", "max") for rank in _RANKS))
def _adaptive_pool(call: Call, x: View, output_size: Any) -> View:
    x = _lifted(call, x)
    size = call.shape[2 - x.rank :]
    kind: Any = "mean" if "avg" in call.name else "max"
    whole = ops.Reduce(kind, tuple(range(1, x.rank - 1)), True)
    op = whole if set(size) == {1} else ops.AdaptivePool(kind, size)
    return call.reshaped(x.holding(call.apply(op, x.tensor)), call.shape)
