"""Reshaping and padding"""

import math
from fractions import Fraction
from typing import Literal

from weightport.backends.keras.read.call import Call, DataFormat, Value, positive, positives, reads
from weightport.backends.keras.read.network import Refusal
from weightport.ir import ops
from weightport.ir.shapes import (
    Ints,
    Pads,
    Shape,
    channels_last,
    expect,
    identity,
    known,
    permute,
    product,
    without_axes,
)

Sides = int | tuple[int | tuple[int, int], ...]


@reads("Flatten", "BatchFlatten")
def flatten(call: Call, x: Value, data_format: DataFormat = None) -> Value:
    expect(x.rank, "needs a batch axis")
    if x.rank < 3:
        return x if x.rank == 2 else expand_dims(call, x, 1)
    x = x if x.layout[0] == 0 else call.arranged(x)
    order = channels_last(x.rank) if data_format == "channels_first" else identity(x.rank)
    return Value.of(call.node(ops.Flatten(tuple(map(x.axis, order[1:]))), x.tensor))


@reads("Reshape")
def reshape_layer(call: Call, x: Value, target_shape: Ints) -> Value:
    return reshape(call, x, (None, *target_shape))


@reads(operations="Reshape")
def reshape(call: Call, x: Value, newshape: int | Shape) -> Value:
    """A None is a size that is free in the model: the batch if it comes first, else whatever is left."""
    shape = (newshape,) if isinstance(newshape, int) else newshape
    batched = bool(shape) and x.shape[:1] == (None,)
    if batched and shape[0] == call.reading.batch:
        shape = (None, *shape[1:])
    rows, sample = call.reading.rows.get(x.tensor, Fraction(1)), product(x.shape[1:])
    if batched and shape[0] is None and call.is_op and rows != 1:  # the None may be the batch, or these rows
        if {-1, None} & {*shape[1:]}:
            raise Refusal(
                "takes its first size from a tensor's shape, after a reshape changed that axis; give the others"
            )
        shape = (-1, *shape[1:])
    if batched and shape[0] == -1 and sample and product(shape[1:]) == sample:
        shape = (None, *shape[1:])
    kept = 1 if batched and shape[0] is None else 0
    sizes = tuple(-1 if n is None else n for n in shape[kept:])
    if sizes.count(-1) > 1:
        known([None])
    if kept and len(sizes) == 1 and x.rank > 2 and sizes[0] in (-1, product(x.shape[1:])):
        return flatten(call, x)
    op = ops.Reshape((*shape[:kept], *sizes))
    if -1 not in sizes and op.shape == x.shape:
        return x
    y = call.node(op, call.arranged(x).tensor)
    if batched and not kept and sample and (new := product(y.shape[1:])):
        call.reading.rows[y] = rows * sample / new
    return Value.of(y)


@reads(operations="Transpose")
def transpose(call: Call, x: Value, axes: Ints | None = None) -> Value:
    axes = identity(x.rank)[::-1] if axes is None else tuple(positive(axis, x.rank) for axis in axes)
    expect(sorted(axes) == list(range(x.rank)), f"{list(axes)} does not order the {x.rank} axes")
    return Value.of(call.arranged(x, axes).tensor)


@reads("Permute")
def permute_layer(call: Call, x: Value, dims: Ints) -> Value:
    return transpose(call, x, (0, *dims))


@reads(operations="Swapaxes")
def swap_axes(call: Call, x: Value, axis1: int, axis2: int) -> Value:
    one, other = positive(axis1, x.rank), positive(axis2, x.rank)
    return transpose(call, x, tuple({one: other, other: one}.get(axis, axis) for axis in range(x.rank)))


@reads(operations="Moveaxis")
def move_axis(call: Call, x: Value, source: int | Ints, destination: int | Ints) -> Value:
    moved, places = (positives(axes, x.rank) for axes in (source, destination))
    expect(len(moved) == len(places), "needs a destination for each source")
    order = [axis for axis in range(x.rank) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return transpose(call, x, tuple(order))


@reads(operations="ExpandDims")
def expand_dims(call: Call, x: Value, axis: int | Ints) -> Value:
    if axis == ():
        return x
    rank = x.rank + (1 if isinstance(axis, int) else len(axis))
    added = positives(axis, rank)
    key = tuple(None if item in added else ops.WHOLE for item in range(rank))
    return Value.of(call.node(ops.Index(key), call.arranged(x).tensor))


@reads(operations="Squeeze")
def squeeze(call: Call, x: Value, axis: int | Ints | None = None) -> Value:
    if axis is None or axis == ():
        if call.reading.batch == 1:
            raise Refusal("squeezes the batch of 1 away; name the axes")
        axis = tuple(item for item, n in enumerate(x.shape) if n == 1)
    dropped = positives(axis, x.rank)
    expect(all(x.shape[item] == 1 for item in dropped), f"the axes {list(dropped)} of {list(x.shape)} are not 1 long")
    tensor = call.node(ops.Index(tuple(0 if item in dropped else ops.WHOLE for item in x.layout)), x.tensor)
    return Value(tensor, without_axes(x.layout, dropped))


def spatial_sides(call: Call, sides: Sides) -> Pads:
    """The pixels before and after each spatial axis, from any of the forms that Keras takes."""
    count = call.dimensions
    axes = (sides,) * count if isinstance(sides, int) else sides
    if count == 1 and len(axes) == 2 and isinstance(axes[0], int) and isinstance(axes[1], int):
        axes = ((axes[0], axes[1]),)
    pairs = tuple((axis, axis) if isinstance(axis, int) else axis for axis in axes)
    expect(len(pairs) == count and min(map(min, pairs)) >= 0, f"{sides} does not fit {count} axes")
    return pairs


@reads("ZeroPadding#D")
def zero_padding(call: Call, x: Value, padding: Sides = 1, data_format: DataFormat = None) -> Value:
    return call.each(
        ops.Pad(((0, 0), *spatial_sides(call, padding), (0, 0)), "constant", 0.0), call.image(x, data_format)
    )


_MODES: dict[str, Literal["constant", "reflect", "symmetric", "replicate", "circular"]] = {
    "constant": "constant", "reflect": "reflect", "symmetric": "symmetric", "edge": "replicate",
    "wrap": "circular", "circular": "circular",
}  # fmt: skip


@reads(operations="Pad")
def pad(
    call: Call, x: Value, constant_values: float | None = None, pad_width: Sides = 0, mode: str = "constant"
) -> Value:
    if mode.lower() not in _MODES:
        raise Refusal(f"the padding mode {mode!r:.80} is not supported")
    widths = (pad_width,) if isinstance(pad_width, int) else pad_width
    if len(widths) == 2 and isinstance(widths[0], int) and isinstance(widths[1], int):
        widths = ((widths[0], widths[1]),)
    pairs = [(width, width) if isinstance(width, int) else width for width in widths] * (
        x.rank if len(widths) == 1 else 1
    )
    expect(len(pairs) == x.rank, f"{pad_width} does not fit {x.rank} axes")
    return call.each(ops.Pad(permute(pairs, x.layout), _MODES[mode.lower()], constant_values or 0.0), x)


@reads(operations="DepthToSpace")
def depth_to_space(call: Call, x: Value, block_size: int, data_format: DataFormat = None) -> Value:
    if data_format == "channels_first" and call.layer.is_op:
        raise Refusal("Keras' backends disagree on the order of channels-first channels in this op")
    return call.each(ops.DepthToSpace(block_size, False), call.image(x, data_format, 2))


@reads(operations="SpaceToDepth")
def space_to_depth(call: Call, x: Value, block_size: int, data_format: Literal["channels_last", None] = None) -> Value:
    x, r = call.image(x, data_format, 2), block_size
    height, width, channels = known(x.shape[1:])
    expect(r > 0 and height % r == width % r == 0, f"blocks of {r} do not tile {height}×{width}")
    blocks = transpose(call, reshape(call, x, (None, height // r, r, width // r, r, channels)), (0, 1, 3, 2, 4, 5))
    return reshape(call, blocks, (None, height // r, width // r, math.prod((r, r, channels))))


@reads(operations="Shape")
def shape_of(call: Call, x: Value, out_type: Literal["int32", "int64", None] = None) -> Shape:
    return x.shape
