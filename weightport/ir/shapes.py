"""Arithmetic on shapes, paddings and permutations."""

import math
from collections.abc import Container, Iterable, Sequence
from itertools import zip_longest
from typing import Literal, TypeVar

from weightport.errors import ShapeError

Shape = tuple[int | None, ...]  # None is a free size; batched tensors start with one
Ints = tuple[int, ...]
Pads = tuple[tuple[int, int], ...]  # (before, after) for each axis
Padding = Literal["same"] | Pads  # "same" gives ceil(size / stride) outputs, with an odd pixel at the end

T = TypeVar("T")


def expect(condition: object, message: str) -> None:
    if not condition:
        raise ShapeError(message)


def known(sizes: Iterable[int | None]) -> Ints:
    sizes = tuple(sizes)
    fixed = tuple(size for size in sizes if size is not None)
    expect(len(fixed) == len(sizes), "needs a fixed size where this tensor's is free; give the model an input shape")
    return fixed


def product(sizes: Sequence[int | None]) -> int | None:
    return None if None in sizes else math.prod(known(sizes))


def merge(a: int | None, b: int | None) -> int | None:
    """The size of two axes that have to be equal."""
    expect(a is None or b is None or a == b, f"sizes {a} and {b} have to be equal")
    return b if a is None else a


def broadcast(a: Shape, b: Shape) -> Shape:
    pairs = zip_longest(reversed(a), reversed(b), fillvalue=1)
    return tuple(n if m == 1 else m if n == 1 else merge(m, n) for m, n in pairs)[::-1]


def span(window: Ints, dilation: Ints) -> Ints:
    """The extent of a dilated window."""
    return tuple((k - 1) * d + 1 for k, d in zip(window, dilation, strict=True))


def explicit(padding: Padding, sizes: Shape, window: Ints, stride: Ints) -> Pads | None:
    """`padding` in pixels, or None where it is `same` and depends on a free size."""
    if padding != "same":
        return padding
    pads = []
    for n, k, s in zip(sizes, window, stride, strict=True):
        if n is None and s > 1 and k > 1:
            return None
        total = k - 1 if n is None else max((-(-n // s) - 1) * s + k - n, 0)
        pads.append((total // 2, total - total // 2))
    return tuple(pads)


def ceil_padding(padding: Ints, window: Ints, stride: Ints) -> Pads:
    """The padding that gives PyTorch's `ceil_mode=True` windows at every input size."""
    return tuple((p, min(p + s - 1, k - 1)) for p, k, s in zip(padding, window, stride, strict=True))


def slide(sizes: Shape, window: Ints, stride: Ints, padding: Padding) -> Shape:
    """How many places a window takes along each spatial axis."""
    expect(len(sizes) == len(window) == len(stride), f"a {len(window)}-D window needs {len(window)} spatial axes")
    expect(all(n > 0 for n in (*window, *stride)), "windows and strides have to be positive")
    if padding == "same":
        return tuple(None if n is None else -(-n // s) for n, s in zip(sizes, stride, strict=True))
    expect(len(padding) == len(window) and all(min(pair) >= 0 for pair in padding), f"bad padding {padding}")
    counts = tuple(
        None if n is None else (n + sum(pair) - k) // s + 1
        for n, k, s, pair in zip(sizes, window, stride, padding, strict=True)
    )
    expect(all(n is None or n > 0 for n in counts), f"the window {list(window)} is larger than the input")
    return counts


def permute(items: Sequence[T], permutation: Ints) -> tuple[T, ...]:
    """What `transpose(permutation)` does to a shape. Applied to a permutation, it composes the two."""
    return tuple(items[axis] for axis in permutation)


def invert(permutation: Ints) -> Ints:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def without_axes(permutation: Ints, gone: Container[int]) -> Ints:
    """The order of the axes that remain, numbered anew."""
    kept = [axis for axis in permutation if axis not in gone]
    return tuple(map(sorted(kept).index, kept))


def identity(rank: int) -> Ints:
    return tuple(range(rank))


def channels_first(rank: int) -> Ints:
    """The transposition from channels-last to channels-first."""
    return (0, rank - 1, *range(1, rank - 1)) if rank > 2 else identity(rank)


def channels_last(rank: int) -> Ints:
    """The transposition from channels-first to channels-last."""
    return invert(channels_first(rank))
