"""Layout without needless transposes.

Permuting, merging and squeezing dimensions only change a `View`. Nodes are made when an op needs its operand in a
certain order, and then only if values really have to move.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from weightport.backends.torch.read.values import BATCH, View, batch_dim, refuse_unless
from weightport.ir import ops
from weightport.ir.shapes import Ints, channels_last, identity, permute
from weightport.ir.tensor import Tensor
from weightport.ir.tensor import apply as make

Apply = Callable[[ops.Op, Tensor], Tensor]


def batch_first(rank: int, batch: int) -> Ints:
    return (batch, *(dim for dim in range(rank) if dim != batch))


def _sequence(x: View, order: Ints) -> list[int]:
    """The axes that hold more than one value, as `order` has them."""
    sizes = x.sizes
    return [axis for dim in order for axis in x.axes[dim] if sizes[axis] > 1]


def _stays(x: View, order: Ints) -> bool:
    sequence = _sequence(x, order)
    return order[0] == x.batch_dim and sequence == sorted(sequence)


def natural_order(x: View) -> Ints:
    """The order of dimensions that is closest to what the tensor has."""
    usual = (channels_last(x.rank), batch_first(x.rank, x.batch_dim))
    if not all(x.axes) and (fitting := [order for order in usual if _stays(x, order)]):
        return fitting[0]
    return tuple(sorted(range(x.rank), key=lambda dim: min(x.axes[dim], default=len(x.sizes))))


def common_order(views: Sequence[View]) -> Ints:
    """The order in which to combine views of one rank: the one that moves fewest values."""
    refuse_unless(len({x.batch_dim for x in views}) == 1, "pairs the samples of a batch with each other")
    largest = sorted(views, key=lambda x: (-math.prod(x.shape), not x.is_plain))
    orders = list(dict.fromkeys(map(natural_order, largest)))
    usual = channels_last(views[0].rank)
    costs = {order: sum(math.prod(x.shape) for x in views if not _stays(x, order)) for order in orders}
    return min(orders, key=lambda order: (costs[order], order != usual))


def _reshape(apply: Apply, tensor: Tensor, sizes: Ints, same_batch: bool) -> Tensor:
    if same_batch and tensor.shape[1:] == sizes:
        return tensor
    if isinstance(tensor.op, ops.Reshape) and tensor.op.shape[0] is None:
        return _reshape(apply, tensor.inputs[0], sizes, same_batch)
    if same_batch and (pooled := _without_kept_axes(tensor, sizes)):
        return pooled
    return apply(ops.Reshape((None if same_batch else -1, *sizes)), tensor)


def _without_kept_axes(tensor: Tensor, sizes: Ints) -> Tensor | None:
    """A global pool that is flattened next need not keep its axes."""
    if not isinstance(tensor.op, ops.Reduce):
        return None
    op = replace(tensor.op, keepdims=False)
    shape = op.infer(tensor.inputs[0].shape)
    return _remade(tensor, op) if shape[1:] == sizes else None


def _remade(tensor: Tensor, op: ops.Op) -> Tensor:
    return make(op, *tensor.inputs, name=tensor.name, frame=tensor.frame)


def _transpose(apply: Apply, tensor: Tensor, permutation: Ints) -> Tensor:
    if not isinstance(tensor.op, ops.Einsum):
        return apply(ops.Transpose(permutation), tensor)
    operands, _, result = tensor.op.equation.partition("->")
    return _remade(tensor, ops.Einsum(f"{operands}->{''.join(permute(result, permutation))}"))


def arranged(apply: Apply, x: View, order: Ints) -> View:
    """The same values as a plain view, whose tensor has the dimensions in `order`."""
    sequence, tensor = _sequence(x, order), x.tensor
    refuse_unless(order[0] == x.batch_dim and sequence[0] == 0, "needs the batch first, and it is somewhere else")
    batch, *rest = permute(x.shape, order)
    sizes, same_batch = tuple(rest), batch == x.batch
    used = [axis for dim in order for axis in x.axes[dim] if axis]
    permutation = (0, *used, *(axis for axis in range(1, len(tensor.shape)) if axis not in used))
    if same_batch and len(sizes) == 1 and len(tensor.shape) > 2:
        tensor = _without_kept_axes(tensor, sizes) or apply(ops.Flatten(permutation[1:]), tensor)
    elif sequence != sorted(sequence):
        tensor = _transpose(apply, tensor, permutation)
    return View.of(_reshape(apply, tensor, sizes, same_batch), order, batch)


def with_rank(x: View, rank: int) -> View:
    """With leading dimensions of size 1, as broadcasting adds them."""
    return x if rank == x.rank else x.regrouped(((),) * (rank - x.rank) + x.axes)


def permuted(x: View, permutation: Ints) -> View:
    return x.regrouped(permute(x.axes, permutation))


def _cuts(x: View, shape: Ints) -> list[tuple[int, int, int]] | None:
    """Each piece of an axis as (axis, size, new dimension), or None if a new dimension ends in the midst of one."""
    sizes = x.sizes
    pending = [(axis, sizes[axis]) for axis in reversed(_sequence(x, identity(x.rank)))]
    pieces = []
    for dim, needed in enumerate(shape):
        while needed > 1:
            axis, size = pending.pop()
            if needed % size and size % needed:
                return None
            if size > needed:
                pending.append((axis, size // needed))
            pieces.append((axis, min(size, needed), dim))
            needed //= min(size, needed)
    return pieces


def reshaped(apply: Apply, x: View, shape: Ints) -> View:
    """Row-major reshape. Axes are split where they lie, so channels stay last."""
    if shape == x.shape:
        return x
    if isinstance(x.tensor.op, ops.Flatten) and x.axes == ((0,), (1,)) and len(shape) > 2:
        x = View(x.tensor.inputs[0], ((0,), x.tensor.op.order), x.batch)
    pieces = _cuts(x, shape)
    if pieces is None:
        refuse_unless(batch_dim(shape) == 0, "mixes the samples of a batch")
        tensor = arranged(apply, x, identity(x.rank)).tensor
        return View.of(_reshape(apply, tensor, shape[1:], shape[0] == x.shape[0]), identity(len(shape)), shape[0])
    tensor, batch = x.tensor, x.batch
    places = [axis for axis, _, _ in pieces]
    if len(set(places)) < len(places):
        ranked = sorted(range(len(pieces)), key=places.__getitem__)
        batch, *sizes = (pieces[index][1] for index in ranked)
        refuse_unless(batch % BATCH == 0, "mixes the samples of a batch")
        tensor = _reshape(apply, tensor, tuple(sizes), batch == x.batch)
        places = [ranked.index(index) for index in range(len(pieces))]
    elif len(shape) == 2 and shape[0] == x.shape[0] == x.batch:  # a flatten, with its axes of size 1 in order too
        return x.regrouped(((0,), tuple(axis for group in x.axes for axis in group if axis)))
    homes = [dim for _, _, dim in pieces]
    groups = (tuple(p for p, home in zip(places, homes, strict=True) if home == dim) for dim in range(len(shape)))
    return View(tensor, tuple(groups), batch)
