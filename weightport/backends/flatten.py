"""Solving the order of a flatten in the weights that follow it, so that no transpose is needed at run time."""

from functools import partial

import numpy as np

from weightport.ir import ops
from weightport.ir.graph import Graph, Node
from weightport.ir.shapes import Ints, Shape, known
from weightport.ir.weights import Array, Weight

_PER_FEATURE = (ops.Activation, ops.Clip, ops.Dropout, ops.BatchNorm, ops.LayerNorm, ops.PRelu, ops.Concatenate)


def same_order(shape: Shape, a: Ints, b: Ints) -> bool:
    """Whether two orders of a tensor's axes list its values alike."""
    return [axis for axis in a if shape[axis] != 1] == [axis for axis in b if shape[axis] != 1]


def _take_rows(rows: Array, array: Array) -> Array:
    if array.flags.f_contiguous:  # gathering along memory is several times faster
        return np.take(array.T, rows, axis=-1).T
    return np.take(array, rows, axis=0)


def absorb(graph: Graph, flatten: Node, order: Ints, stored: dict[str, Weight]) -> set[str] | None:
    """Rearrange `stored` for a flatten that lists its axes in `order`, and name the nodes whose features move.

    If anything but dense layers would see the difference, nothing changes and the result is None.
    """
    assert isinstance(flatten.op, ops.Flatten)
    shape = graph[flatten.inputs[0]].shape
    if same_order(shape, flatten.op.order, order):
        return set()
    if None in shape[1:]:
        return None
    moved, starts, pending = {flatten.name}, dict[str, int](), [(flatten.name, 0)]
    while pending:
        name, start = pending.pop()
        if name in graph.outputs:
            return None
        for reader in graph.readers[name]:
            fits = isinstance(reader.op, (ops.Dense, *_PER_FEATURE)) and reader.op != ops.Concatenate(0)
            if not fits or reader.name in graph.shared or reader.name in starts or reader.shape[-1] is None:
                return None
            earlier = reader.inputs[: reader.inputs.index(name)]
            starts[reader.name] = start + sum(known(graph[other].shape[1] for other in earlier))
            if not isinstance(reader.op, ops.Dense):
                moved.add(reader.name)
                pending.append((reader.name, starts[reader.name]))

    old = np.arange(known(flatten.shape[1:])[0]).reshape(known(shape[axis] for axis in flatten.op.order))
    positions = old.transpose([flatten.op.order.index(axis) for axis in order]).ravel()
    for name, start in starts.items():
        for role, sizes in graph.roles(graph[name]).items():
            key = graph[name].key(role)
            if key in stored and role != "bias" and sizes[0] > 1:
                rows = np.arange(sizes[0])
                rows[start : start + positions.size] = start + positions
                stored[key] = stored[key].then(partial(_take_rows, rows), sizes)
    return moved
