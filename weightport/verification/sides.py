"""One side of a comparison, and where in it each node of the graph can be watched."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from weightport.backends import emitter
from weightport.backends.runner import Device, Tap
from weightport.ir import ops
from weightport.ir.graph import Graph, Probe
from weightport.ir.model import Framework, Model
from weightport.ir.shapes import Ints, channels_last, identity
from weightport.ir.weights import Weight
from weightport.verification.hosts import Host


@dataclass(frozen=True)
class Watch:
    """`transpose` takes what a tap sees at that call to the IR's layout."""

    tap: Tap
    call: int
    transpose: Ints


@dataclass(frozen=True)
class Side:
    """`inputs` and `outputs` transpose the IR's tensors to the model's. `origin` tells the user what the model is."""

    origin: str
    framework: Framework
    host: Host
    device: Device | None
    inputs: tuple[Ints, ...]
    outputs: tuple[Ints, ...]
    watches: Mapping[str, Watch]


def watches(graph: Graph, probes: Mapping[str, Probe], rewritten: bool) -> dict[str, Watch]:
    """Probes, and what follows from them for the nodes that are no layer's result.

    In a `rewritten` model, a layer may read another tensor than its counterpart does.
    """
    found = {}
    for node in graph.nodes:
        if not (probe := probes.get(node.name)):
            continue
        found[node.name] = Watch(Tap(probe.layer, "output"), probe.call, probe.transpose)
        if not node.inputs or node.inputs[0] in found:
            continue
        given = graph[node.inputs[0]]
        if isinstance(node.op, ops.Conv | ops.BatchNorm) and not rewritten and given.name not in graph.inputs:
            found[given.name] = Watch(Tap(probe.layer, "input"), probe.call, probe.transpose)
        elif isinstance(node.op, ops.Activation | ops.Softmax) and graph.roles(given):
            found[given.name] = Watch(Tap(probe.layer, "linear"), probe.call, probe.transpose)
    return found


def origins(graph: Graph) -> dict[str, Probe]:
    return {node.name: node.origin for node in graph.nodes if node.origin}


def is_spec(model: Model) -> bool:
    """Whether the model is a graph with no file or code of a framework behind it."""
    return model.live is None and model.source.kind != "file"


def twin_framework(model: Model, target: Framework) -> Framework:
    """The framework in which a spec is run as the source. Without a stock class, only the other one can disagree."""
    if model.source.stock and model.source.framework:
        return model.source.framework
    return "keras" if target == "torch" else "torch"


def located(model: Model, target: Framework) -> Model:
    """A model whose nodes and weights have their origins in what will stand for the source.

    A reader's model has them. A spec gets those of its stock class or, without one, of its own emitted model.
    """
    if not is_spec(model):
        return model
    graph, framework = model.graph, twin_framework(model, target)
    weighted = [node for node in graph.nodes if graph.roles(node) and node.inputs and not node.tied]
    if model.source.stock and framework == "keras":
        from weightport.backends.keras.emit import weight_order

        # Keras numbers layers as the process builds them, so only their order is sure.
        places = {key: f"#{i}:{j}" for i, keys in enumerate(weight_order(graph)) for j, key in enumerate(keys)}
        layers = {node.name: places[node.key(next(iter(graph.roles(node))))].partition(":")[0] for node in weighted}
        probes = {name: Probe(layer, 0, identity(len(graph[name].shape))) for name, layer in layers.items()}
        stored = {key: Weight(weight.shape, weight.array, places[key]) for key, weight in model.stored.items()}
    else:
        named = {key: Weight(weight.shape, weight.array, key) for key, weight in model.stored.items()}
        twin = emitter(framework).emit(replace(model, stored=named))
        probes, stored = twin.probes, dict(named)
        if model.source.stock:  # torchvision's layers with weights have the names of the nodes; the others need not
            probes = {node.name: Probe(node.name, 0, channels_last(len(node.shape))) for node in weighted}
        for name, weight in twin.weights.items():
            if weight.origin:
                shape = named[weight.origin].shape
                as_read = Weight(weight.shape, weight.array, name)
                stored[weight.origin] = as_read.then(partial(weight.unarrange, shape), shape)
    nodes = tuple(replace(node, origin=probes.get(node.name)) for node in graph.nodes)
    return replace(model, graph=replace(graph, nodes=nodes), stored=stored)
