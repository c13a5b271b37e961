"""Ops that move, pick or repeat values, and those that make a tensor with a batch out of nothing."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from weightport.backends.torch.read import views
from weightport.backends.torch.read.call import Call, reads
from weightport.backends.torch.read.pointwise import combine, each, times
from weightport.backends.torch.read.values import BATCH, Operand, Static, View, batch_dim, refuse_unless
from weightport.ir import ops
from weightport.ir.shapes import Ints, channels_last, identity

RESHAPES = ("view", "reshape", "_unsafe_view", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as", "reshape_as")
PERMUTATIONS = ("permute", "transpose", "t", "swapaxes", "swapdims", "movedim", "moveaxis", "numpy_T", "mT")
_FILLS = {"zeros": 0.0, "ones": 1.0, "empty": 0.0, "zero": 0.0}


@reads("Shapes", *RESHAPES, sized=True)
def _reshape(
    call: Call,
    x: Any,
    size: Any = None,
    shape: Any = None,
    sizes: Any = None,
    dim: Any = None,
    start_dim: Any = None,
    end_dim: Any = None,
    other: Any = None,
) -> Any:
    # Whichever way these ops are told the new shape, the trace has it.
    if isinstance(x, Static):
        return x.reshaped(call.shape)
    y = call.reshaped(x, call.shape)
    # A flatten or a shuffle is carried out where its author put it. What is merged with the batch is often split again.
    merges = any(len(group) > 1 for group in y.axes) or (y.rank == 2 and x.rank > 2)
    return call.plain(y) if merges and y.axes[y.batch_dim] == (0,) else y


def permutation_of(call: Call) -> Ints:
    """Found by applying the op to a tensor whose sizes tell its dimensions apart."""
    import torch

    marked = torch.empty([dim + 2 for dim in range(len(call.shape))], device="meta")
    return tuple(size - 2 for size in call.step.target(marked, *call.step.args[1:], **call.step.kwargs).shape)


@reads("Shapes", *PERMUTATIONS)
def _permute(
    call: Call,
    x: View,
    dims: Any = None,
    dim0: Any = None,
    dim1: Any = None,
    axis0: Any = None,
    axis1: Any = None,
    source: Any = None,
    destination: Any = None,
) -> View:
    return views.permuted(x, permutation_of(call))


def _indexed(call: Call, x: View, dim: int, entry: ops.Range | int) -> View:
    x = call.plain(x)
    axis, tensor = x.axis(dim), x.tensor
    key: list[Any] = [ops.WHOLE] * x.rank
    earlier = tensor.op
    if (
        isinstance(earlier, ops.Index)
        and all(isinstance(e, tuple) for e in earlier.key)
        and earlier.key[axis] == ops.WHOLE
    ):
        key, tensor = list(earlier.key), tensor.inputs[0]  # x[:, :, ::2, ::2] is traced one dimension at a time
    key[axis] = entry
    tensor = call.apply(ops.Index(tuple(key)), tensor)
    if not isinstance(entry, int):
        return x.holding(tensor)
    return View(tensor, tuple((a - (a > axis),) for (a,) in x.axes if a != axis), x.batch)


@reads("Indexing", "slice", sized=True)
def sliced(call: Call, x: View, dim: int, start: Any = None, end: Any = None, step: int = 1) -> View:
    size = x.shape[dim]
    if dim % x.rank == x.batch_dim:
        refuse_unless(call.shape[dim] == size, "picks samples out of a batch")
        return x
    refuse_unless(
        all(not n or (isinstance(n, int) and n % BATCH) for n in (start, end, step)), "depends on the batch size"
    )
    start, end, step = slice(start, end, step).indices(size)
    if (start, end, step) == (0, size, 1):
        return x
    return _indexed(call, x, dim, (start or None, end if end < size else None, step))


@reads("Indexing", "narrow")
def _narrow(call: Call, x: View, dim: int, start: int, length: int) -> Any:
    return sliced(call, x, dim, start % x.shape[dim], start % x.shape[dim] + length)


@reads("Indexing", "select")
def _select(call: Call, x: View, dim: int, index: int) -> View:
    dim %= x.rank
    if x.shape[dim] == 1:
        return x.regrouped(x.axes[:dim] + x.axes[dim + 1 :])
    return _indexed(call, x, dim, index)


def _taken(call: Call, x: View, dim: int, positions: Any) -> View:
    """Pick along a dimension what `positions` makes of its indices."""
    refuse_unless(dim % x.rank != x.batch_dim, "works across the samples of a batch")
    indices = tuple(map(int, np.ravel(positions(np.arange(x.shape[dim])))))
    if indices == identity(x.shape[dim]):
        return x
    x = call.plain(x)
    return x.holding(call.apply(ops.Take(x.axis(dim), indices), x.tensor))


@reads("Indexing", "index_select")
def _index_select(call: Call, x: Any, dim: int, index: Any) -> View:
    refuse_unless(isinstance(index, Static), "takes positions that depend on the input")
    refuse_unless(not index.value.is_floating_point() and index.value.itemsize > 1, "takes a mask")
    return call.reshaped(_taken(call, x, dim, lambda all_: all_[index.value.cpu().numpy()]), call.shape)


@reads("Indexing", "index")
def _index(call: Call, x: Any, indices: list[Any]) -> Any:
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    refuse_unless(len(given) == 1, "indexes several dimensions with tensors")
    return _index_select(call, x, *given[0])


@reads("Indexing", "flip")
def _flip(call: Call, x: View, dims: list[int]) -> View:
    for dim in dims:
        x = _taken(call, x, dim, np.flip)
    return x


@reads("Indexing", "rot90")
def _rotate(call: Call, x: View, k: int, dims: list[int] | None) -> View:
    a, b = (dim % x.rank for dim in dims or (0, 1))
    x = _flip(call, x, [[], [b], [a, b], [a]][k % 4])
    return views.permuted(x, tuple({a: b, b: a}.get(dim, dim) for dim in range(x.rank))) if k % 2 else x


@reads("Indexing", "roll")
def _roll(call: Call, x: View, shifts: list[int], dims: list[int]) -> View:
    refuse_unless(dims, "works across the samples of a batch")
    for dim, shift in zip(dims, shifts, strict=True):
        x = _taken(call, x, dim, lambda all_, shift=shift: np.roll(all_, shift))
    return x


@reads("Indexing", "repeat_interleave")
def _repeat_interleave(call: Call, x: View, repeats: Any, dim: int | None) -> View:
    refuse_unless(isinstance(repeats, int) and dim is not None, "needs a number of repeats and a dimension")
    return _taken(call, x, dim or 0, lambda all_: np.repeat(all_, repeats))


@reads("Indexing", "unfold")
def _unfold(call: Call, x: View, dimension: int, size: int, step: int) -> View:
    dim = dimension % x.rank
    x = _taken(call, x, dim, lambda all_: np.lib.stride_tricks.sliding_window_view(all_, size)[::step])
    x = call.reshaped(x, (*x.shape[:dim], x.shape[dim] // size, size, *x.shape[dim + 1 :]))
    return views.permuted(x, (*(d for d in range(x.rank) if d != dim + 1), dim + 1))


def _with_batch(call: Call, x: Static | float, rank: int, dim: int) -> View:
    """A value once for each sample. The IR has the batch size only as the size of other tensors."""
    like = call.context.latest
    key = (ops.WHOLE, *(0 for _ in like.tensor.shape[1:]), *(None for _ in range(rank - 1)))
    ones = call.apply(ops.Activation("ones_like"), call.apply(ops.Index(key), like.tensor))
    order = channels_last(rank) if dim == 0 and rank > 3 else views.batch_first(rank, dim)
    result: View = times(call, View.of(ones, order, BATCH), x)
    return result


def spread(call: Call, x: Operand, shape: Ints) -> View:
    """Repeat a value until it has a shape with a batch."""
    dim = batch_dim(shape)
    refuse_unless(dim is not None, "puts a batch into a tensor that has none")
    x = views.with_rank(x, len(shape)) if isinstance(x, View) else _with_batch(call, x, len(shape), dim or 0)
    refuse_unless(x.batch_dim == dim and x.shape[x.batch_dim] == shape[x.batch_dim], "repeats the samples of a batch")
    wide = x
    for dim, (size, wanted) in enumerate(zip(x.shape, shape, strict=True)):
        if size != wanted:
            wide = _taken(call, wide, dim, lambda all_, times=wanted // size: np.tile(all_, times))
    broadcasts = all(size in (1, wanted) for size, wanted in zip(x.shape, shape, strict=True))
    return replace(wide, narrow=x) if broadcasts and wide is not x else wide


@reads("Shapes", "expand", "expand_as", "broadcast_to", "repeat", "tile", sized=True)
def _expand(call: Call, x: Any, size: Any = None, other: Any = None, repeats: Any = None, dims: Any = None) -> View:
    return spread(call, x, call.shape)


@reads("Copies and casts", "copy")
def _copy(call: Call, _: Any, src: Operand) -> View:
    if isinstance(src, Static) and not call.step.example.dtype.is_floating_point:
        src = Static.of(src.value.to(call.step.example.dtype))
    return spread(call, src, call.shape)


@reads("Filled tensors", "zeros", "ones", "empty", "full", "new_zeros", "new_ones", "new_empty", "new_full", sized=True)
@reads("Filled tensors", "zeros_like", "ones_like", "empty_like", "full_like", "fill", "zero")
def _filled(call: Call, x: Any, size: Any = None, fill_value: Any = None, value: Any = None, dtype: Any = None) -> Any:
    import torch

    given = _FILLS.get(
        call.name.removeprefix("new_").removesuffix("_like"), value if fill_value is None else fill_value
    )
    refuse_unless(isinstance(given, int | float | Static), "fills with a value that depends on the input")
    if not call.step.example.dtype.is_floating_point:
        given = torch.as_tensor(getattr(given, "value", given)).to(call.step.example.dtype).item()
    if batch_dim(call.shape) is None:
        return Static.of(torch.full(call.shape, given, dtype=call.step.example.dtype))
    if isinstance(x, View) and x.shape == call.shape:
        return times(call, each(call, x, ops.Activation("ones_like")), given)
    return spread(call, given, call.shape)


@reads("Shapes", "cat", "concat", "concatenate")
def concatenated(call: Call, tensors: Sequence[Any], dim: int) -> View:
    parts = [x for x in tensors if math.prod(x.shape)]
    refuse_unless(all(isinstance(x, View) for x in parts), "works across the samples of a batch")
    if len(parts) == 1:
        return call.plain(parts[0])
    order = views.common_order(parts)
    parts = [call.arranged(x, order) for x in parts]
    first: View = parts[0]
    return first.holding(call.apply(ops.Concatenate(first.axis(dim)), *(x.tensor for x in parts)))


@reads("Shapes", "hstack")
def _hstack(call: Call, tensors: Sequence[Any]) -> Any:
    return concatenated(call, tensors, min(tensors[0].rank - 1, 1))


def unsqueezed(x: View, dim: int) -> View:
    dim %= x.rank + 1
    return x.regrouped((*x.axes[:dim], (), *x.axes[dim:]))


@reads("Shapes", "stack")
def _stack(call: Call, tensors: Sequence[View], dim: int) -> Any:
    return concatenated(call, [unsqueezed(x, dim) for x in tensors], dim)


@reads("Shapes", "pixel_shuffle")
def _pixel_shuffle(call: Call, x: View, upscale_factor: int) -> View:
    x = call.image(x, 2)
    return x.holding(call.apply(ops.DepthToSpace(upscale_factor, True), x.tensor))


@reads("Shapes", "pixel_unshuffle")
def _pixel_unshuffle(call: Call, x: View, downscale_factor: int) -> View:
    refuse_unless(x.rank == 4, "is given something other than images")
    (batch, channels, height, width), r = x.shape, downscale_factor
    x = call.reshaped(x, (batch, channels, height // r, r, width // r, r))
    return call.image(call.reshaped(views.permuted(x, (0, 1, 3, 5, 2, 4)), call.shape))


@reads("Shapes", "channel_shuffle", "native_channel_shuffle")
def _channel_shuffle(call: Call, x: View, groups: int) -> View:
    return _taken(call, x, 1, lambda all_: all_.reshape(groups, -1).T)


@reads("Activations", "glu")
def _glu(call: Call, x: View, dim: int) -> View:
    half = x.shape[dim] // 2
    gate = each(call, sliced(call, x, dim, half), ops.Activation("sigmoid"))
    return combine(call, "multiply", sliced(call, x, dim, None, half), gate)
