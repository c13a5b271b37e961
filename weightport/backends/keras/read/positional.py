"""Put a Keras weight file on a graph that was not read from Keras, such as a spec's."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

from weightport.backends.flatten import absorb
from weightport.backends.keras.read.binding import check_counts, check_shapes, misfit
from weightport.backends.keras.read.files import open_saved
from weightport.backends.keras.read.layers.convolution import flipped, swap_channels
from weightport.backends.keras.read.stores import Grouped, Listed, Store
from weightport.errors import WeightportError
from weightport.ir import ops
from weightport.ir.graph import Graph, Node
from weightport.ir.model import Model
from weightport.ir.shapes import Ints
from weightport.ir.weights import Weight

_Entry = tuple[str, list[Weight]]
_CLASSES = {
    ops.Dense: "dense",
    ops.BatchNorm: "batch_normalization",
    ops.LayerNorm: "layer_normalization",
    ops.GroupNorm: "group_normalization",
    ops.PRelu: "p_re_lu",
    ops.Parameter: "einsum_dense",
}


def _store(path: Path | str) -> tuple[Store, bool]:
    saved = open_saved(path)
    if saved.store is None:
        raise WeightportError(f"{path} holds an architecture but no weights. Give the weight file that goes with it.")
    return saved.store, saved.backend == "theano"


def _entries(store: Store) -> list[_Entry]:
    if isinstance(store, Listed):
        return [(name, [tensor for _, tensor in tensors]) for name, tensors in store.layers]
    ordered = [group for groups in store.by_class().values() for top in groups for group in top.filled()]
    others = {id(group): group for group in store.filled()}
    for group in ordered:
        del others[id(group)]
    return [(group.path, group.tensors) for group in (*ordered, *others.values())]


def weight_shapes(path: Path | str) -> list[list[Ints]]:
    """The shapes of each layer's tensors: in layer order for a legacy file, else class by class."""
    return [[tensor.shape for tensor in tensors] for _, tensors in _entries(_store(path)[0])]


def read_weights(model: Model, path: Path | str) -> Model:
    """The model with the file's weights. A missing, left-over or misshapen tensor is an error."""
    from weightport.backends.keras.emit import weight_order

    store, theano = _store(path)
    graph, order = model.graph, weight_order(model.graph)
    nodes = [graph[keys[0].rpartition(".")[0]] for keys in order]
    entries = _entries(store) if isinstance(store, Listed) else _in_layer_order(store, nodes)
    stored: dict[str, Weight] = {}
    for node, keys, (found, (first, *others)) in zip(nodes, order, entries, strict=False):
        tensors = [_as_in_graph(node.op, first, theano), *others]
        check_shapes(store, node.name, [graph.weight_shapes[key] for key in keys], found, tensors)
        stored.update(zip(keys, tensors, strict=True))
    check_counts(store, [node.name for node in nodes], [found for found, _ in entries])
    return replace(model, stored=_in_flatten_order(graph, {key: stored[key] for key in graph.weight_shapes}))


def _in_flatten_order(graph: Graph, stored: dict[str, Weight]) -> dict[str, Weight]:
    """A Keras model flattens pixel by pixel, so the layers after a flatten in another order have other rows."""
    saved = {key: Weight(weight.shape, weight.array) for key, weight in stored.items()}
    for node in graph.nodes:
        if isinstance(node.op, ops.Flatten):
            absorb(graph, node, tuple(sorted(node.op.order)), saved)
    return {
        key: weight.then(partial(saved[key].unarrange, weight.shape), weight.shape) if saved[key].steps else weight
        for key, weight in stored.items()
    }


def _in_layer_order(store: Grouped, nodes: list[Node]) -> list[_Entry]:
    waiting = {kind: groups[::-1] for kind, groups in store.by_class().items()}
    custom = waiting.keys() - {kind for node in nodes for kind in _classes(node.op)}
    entries = {}
    for node in nodes:
        groups = next((waiting[kind] for kind in _classes(node.op) if waiting.get(kind)), None)
        if not groups and isinstance(node.op, ops.Parameter):
            groups = _custom_layers(node.op, [waiting[kind] for kind in custom])
        if not groups:
            raise misfit(store, f"it has no weights for the {node.op.name} {node.name!r}")
        group = groups.pop()
        if not group.variables:
            raise misfit(store, f"{group.path!r} is not a plain layer")
        entries[group.path] = group.tensors
    return [*entries.items(), *(entry for entry in _entries(store) if entry[0] not in entries)]


def _custom_layers(op: ops.Parameter, classes: list[list[Grouped]]) -> list[Grouped] | None:
    """Authors keep a free tensor in a class of their own. Files do not order classes, so only one may fit."""
    size = [math.prod(op.shape)]
    fitting = [groups for groups in classes if groups and [math.prod(t.shape) for t in groups[-1].tensors] == size]
    return fitting[0] if len(fitting) == 1 else None


def _classes(op: ops.Op) -> list[str]:
    """The classes that Keras may hold this op's weights under."""
    if isinstance(op, ops.ConvTranspose):
        return [f"conv{len(op.stride)}d_transpose"]
    if isinstance(op, ops.Conv):
        plain = f"conv{len(op.stride)}d"
        return [f"depthwise_{plain}", plain] if op.groups > 1 and op.kernel[-2] == 1 else [plain]
    return [_CLASSES[type(op)]]


def _as_in_graph(op: ops.Op, weight: Weight, theano: bool) -> Weight:
    """A layer's first tensor in the graph's layout. One of an unexpected shape is left for the check to name."""
    if isinstance(op, ops.Parameter) and [n for n in weight.shape if n > 1] == [n for n in op.shape if n > 1]:
        return weight.reshape(op.shape)
    if not isinstance(op, ops.Conv | ops.ConvTranspose) or len(weight.shape) != len(op.kernel):
        return weight
    weight = flipped(weight) if theano else weight
    if isinstance(op, ops.ConvTranspose):
        return swap_channels(weight)
    depthwise = (*op.kernel[:-2], op.groups, op.kernel[-1] // op.groups)
    return weight.reshape(op.kernel) if op.kernel[-2] == 1 and weight.shape == depthwise else weight
