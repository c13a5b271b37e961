"""Ops that a framework lacks, in terms of those it has."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from weightport.ir import ops
from weightport.ir.shapes import Shape, known


class Shaped(Protocol):
    @property
    def shape(self) -> Shape: ...


T = TypeVar("T", bound=Shaped)
Apply = Callable[..., T]  # an op and its inputs, to its result

_NUMPY_MODES = {"reflect": "reflect", "symmetric": "symmetric", "replicate": "edge", "circular": "wrap"}


def along(rank: int, axis: int, entry: ops.Range) -> ops.Index:
    return ops.Index(tuple(entry if other == axis else ops.WHOLE for other in range(rank)))


def pad_with_copies(apply: Apply[T], op: ops.Pad, x: T) -> T:
    """Any padding but a constant one."""
    for axis, (before, after) in enumerate(op.pads):
        if not before and not after:
            continue
        size = x.shape[axis] or 2 * (before + after) + 2
        sources = np.pad(np.arange(size), (before, after), _NUMPY_MODES[op.mode]).tolist()  # type: ignore[call-overload]
        if x.shape[axis]:
            x = apply(ops.Take(axis, tuple(sources)), x)
            continue
        positions = [i if i < size // 2 else i - size for i in sources[:before] + sources[before + size :]]
        edges = [apply(along(len(x.shape), axis, (i, i + 1 or None, 1)), x) for i in positions]
        x = apply(ops.Concatenate(axis), *edges[:before], x, *edges[before:])
    return x


def other_depth_order(apply: Apply[T], op: ops.DepthToSpace, x: T) -> T:
    """The channels in the order that a depth-to-space of the other convention needs."""
    pixels = op.factor**2
    channels = np.arange(known(x.shape[-1:])[0])
    if channels.size == pixels:
        return x
    return apply(
        ops.Take(3, tuple(channels.reshape((-1, pixels) if op.channel_major else (pixels, -1)).T.ravel().tolist())), x
    )


def resize_by_taking(apply: Apply[T], op: ops.Resize, x: T) -> T:
    """A resize between fixed sizes, one axis at a time."""
    rank = len(x.shape)
    for axis, (old, new) in enumerate(zip(known(x.shape[1:-1]), known(op.output(x.shape)[1:-1]), strict=True), 1):
        if old == new:
            continue
        steps = np.arange(new) + (0.5 if op.grid == "half_pixel" else 0)
        if op.method == "nearest":  # the frameworks find the pixel in float32, which decides the ties
            pixels = (steps.astype(np.float32) * (np.float32(old) / np.float32(new))).astype(int)
            x = apply(ops.Take(axis, tuple(np.minimum(pixels, old - 1).tolist())), x)
            continue
        places = steps * (old - 1) / max(new - 1, 1) if op.grid == "corners" else steps * old / new - 0.5
        places = places.clip(0, old - 1)
        low, high = (apply(ops.Take(axis, tuple(f(places).astype(int).tolist())), x) for f in (np.floor, np.ceil))
        share = apply(ops.Constant(tuple((places % 1).round(12).tolist()), (new, *[1] * (rank - axis - 1))))
        rise = apply(ops.Elementwise("multiply"), apply(ops.Elementwise("subtract"), high, low), share)
        x = apply(ops.Elementwise("add"), low, rise)
    return x
