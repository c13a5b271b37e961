"""Slicing, cropping and repeating"""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

from weightport.backends.keras.read.call import Call, DataFormat, Value, positive, positives, reads
from weightport.backends.keras.read.layers.shaping import Sides, expand_dims, spatial_sides
from weightport.backends.keras.read.network import Refusal
from weightport.ir import ops
from weightport.ir.shapes import Ints, Shape, expect, known, without_axes
from weightport.limits import MAX_NODES, check_limit

_SLICE = {"start", "stop", "step"}  # how configs, and Keras 2 in memory too, spell a slice


def _entries(key: Any, rank: int) -> list[slice | int | None]:
    """A key with its ellipsis spelled out, and an entry for every axis."""
    entries = [
        slice(entry["start"], entry["stop"], entry["step"])
        if isinstance(entry, dict) and entry.keys() == _SLICE
        else entry
        for entry in (key if isinstance(key, list | tuple) else [key])
    ]
    bounds = [part for e in entries for part in ((e.start, e.stop, e.step) if isinstance(e, slice) else (e,))]
    if not all(part is None or part is ... or type(part) is int for part in bounds) or bounds.count(...) > 1:
        raise Refusal(f"only fixed positions and ranges are supported as an index, got {key!r:.80}")
    expect(bounds.count(...) == entries.count(...), "a range cannot hold an ellipsis")
    expect(all(entry.step != 0 for entry in entries if isinstance(entry, slice)), "a step cannot be 0")
    missing = rank - sum(entry is not None and entry is not ... for entry in entries)
    expect(missing >= 0, f"the index {key} has more than {rank} axes")
    at = entries.index(...) if ... in entries else len(entries)
    return [*entries[:at], *[slice(None)] * missing, *entries[at + 1 :]]


@reads(operations="GetItem")
def get_item(call: Call, x: Value | Shape, key: Any) -> Any:
    if not isinstance(x, Value):  # the result of `tf.shape`
        entry = _entries(key, 1)[0]
        expect(isinstance(entry, slice) or (entry is not None and -len(x) <= entry < len(x)), f"bad index {key}")
        return x[entry or 0]
    entries, op = _entries(key, x.rank), x.tensor.op
    if entries[:1] == [0] and isinstance(op, ops.Index) and op.key == (None, *[ops.WHOLE] * (x.rank - 1)):
        inner = Value.of(x.tensor.inputs[0])
        return get_item(call, inner, entries[1:]) if x == Value.of(x.tensor) else _index(call, x, entries)
    return _index(call, x, entries)


def _index(call: Call, x: Value, entries: list[slice | int | None]) -> Value:
    ranges: list[ops.Range | int | None] = []
    for entry in entries:
        if isinstance(entry, slice) and (entry.step or 1) < 0:
            axis = len(ranges) - ranges.count(None)
            x, entry = _pick(call, x, axis, range(_size(x, axis))[entry]), slice(None)
        ranges.append((entry.start or None, entry.stop, entry.step or 1) if isinstance(entry, slice) else entry)
    if all(entry == ops.WHOLE for entry in ranges):
        return x
    if None in ranges:
        return Value.of(call.node(ops.Index(tuple(ranges)), call.arranged(x).tensor))
    tensor = call.node(ops.Index(tuple(ranges[axis] for axis in x.layout)), x.tensor)
    gone = [axis for axis, entry in enumerate(ranges) if isinstance(entry, int)]
    return Value(tensor, without_axes(x.layout, gone), None if gone else x.entry)


def cut(call: Call, x: Value, ranges: dict[int, slice | int]) -> Value:
    """Index some axes, and leave the others whole."""
    return _index(call, x, [ranges.get(axis, slice(None)) for axis in range(x.rank)])


def _size(x: Value, axis: int, repeats: int = 1) -> int:
    """The length of an axis whose positions are about to be listed."""
    (size,) = known([x.shape[positive(axis, x.rank)]])
    check_limit("The number of positions that a layer picks", size * repeats, MAX_NODES)
    return size


def _pick(call: Call, x: Value, axis: int, indices: Iterable[int]) -> Value:
    return call.each(ops.Take(x.axis(axis), tuple(indices)), x)


@reads("Cropping#D")
def cropping(call: Call, x: Value, cropping: Sides = 0, data_format: DataFormat = None) -> Value:
    x = call.image(x, data_format)
    sides = zip(x.layout[1:-1], spatial_sides(call, cropping), strict=True)
    return cut(call, x, {axis: slice(before, -after or None) for axis, (before, after) in sides})


@reads(operations="Slice")
def slice_op(call: Call, x: Value, start_indices: Ints, shape: Shape) -> Value:
    expect(len(start_indices) == len(shape) == x.rank, f"needs a start and a size for each of {x.rank} axes")
    expect(min(start_indices, default=0) >= 0, "cannot start before 0")
    sizes = [None if n == -1 or (axis == 0 and n == call.reading.batch) else n for axis, n in enumerate(shape)]
    return _index(call, x, [slice(start, n and start + n) for start, n in zip(start_indices, sizes, strict=True)])


@reads(operations="Split")
def split(call: Call, x: Value, indices_or_sections: int | Ints, axis: int = 0) -> list[Value]:
    axis = positive(axis, x.rank)
    if isinstance(indices_or_sections, int):
        size, count = _size(x, axis), indices_or_sections
        expect(count > 0 and size % count == 0, f"{count} parts do not divide {size}")
        indices_or_sections = tuple(range(size // count, size, size // count))
    return [cut(call, x, {axis: slice(*ends)}) for ends in pairwise((None, *indices_or_sections, None))]


@reads(operations="SplitV")
def split_sizes(call: Call, x: Value, sizes: int | Ints, axis: int = 0, num: int | None = None) -> list[Value]:
    if isinstance(sizes, int):
        return split(call, x, sizes, axis)
    rest = _size(x, axis) - sum(sizes) - 1
    return split(call, x, tuple(accumulate(rest if size == -1 else size for size in sizes[:-1])), axis)


@reads(operations="Unstack")
def unstack(call: Call, x: Value | Shape, num: int | None = None, axis: int = 0) -> list[Any]:
    if not isinstance(x, Value):
        return list(x)
    return [cut(call, x, {positive(axis, x.rank): position}) for position in range(_size(x, axis))]


@reads(operations="Take")
def take(call: Call, x: Value, indices: int | Ints, axis: int) -> Value:
    if isinstance(indices, int):
        return cut(call, x, {positive(axis, x.rank): indices})
    return _pick(call, x, axis, (index + _size(x, axis) if index < 0 else index for index in indices))


@reads(operations="Flip")
def flip(call: Call, x: Value, axis: int | Ints) -> Value:
    return cut(call, x, dict.fromkeys(positives(axis, x.rank), slice(None, None, -1)))


@reads(operations="Roll")
def roll(call: Call, x: Value, shift: int | Ints, axis: int | Ints) -> Value:
    axes = positives(axis, x.rank)
    shifts = (shift,) * len(axes) if isinstance(shift, int) else shift
    expect(len(shifts) == len(axes), "needs a shift for each axis")
    for item, by in zip(axes, shifts, strict=True):
        size = _size(x, item)
        x = _pick(call, x, item, [(position - by) % size for position in range(size)])
    return x


@reads(operations="Repeat")
def repeat(call: Call, x: Value, repeats: int, axis: int) -> Value:
    return _pick(call, x, axis, (position // repeats for position in range(_size(x, axis, repeats) * repeats)))


@reads("RepeatVector")
def repeat_vector(call: Call, x: Value, n: int) -> Value:
    return repeat(call, expand_dims(call, x, 1), n, 1)


@reads(operations="Tile")
def tile(call: Call, x: Value, repeats: int | Ints) -> Value:
    counts = (repeats,) if isinstance(repeats, int) else repeats
    for axis, count in enumerate(counts, -len(counts)):
        if count != 1:
            size = _size(x, axis, count)
            x = _pick(call, x, axis, [position % size for position in range(size * count)])
    return x
