"""What travels with a file of weights."""

from dataclasses import replace

from weightport.checkpoints import Resolved
from weightport.ir.graph import Graph
from weightport.ir.model import Model, Preprocessing, Source


def _resized(p: Preprocessing | None, graph: Graph) -> Preprocessing | None:
    """A checkpoint's preprocessing for this graph's input, cropping the same share of the image."""
    shape = graph[graph.inputs[0]].shape
    if p is None or len(graph.inputs) != 1 or len(shape) != 4 or shape[-1] != len(p.channels):
        return None
    size = (shape[1] or p.size[0], shape[2] or p.size[1])
    return replace(p, size=size, short_side=p.short_side and round(p.short_side * max(size) / max(p.size)))


def with_provenance(model: Model, source: Source, found: Resolved | None) -> Model:
    """A model that knows its source, and the preprocessing, labels and licence of its weights."""
    graph = model.graph
    if found is None:
        return replace(model, source=source)
    return replace(
        model,
        source=replace(source, weights_file=str(found.path), hashes=found.hashes),
        preprocessing=_resized(found.preprocessing, graph),
        labels=found.labels if graph[graph.outputs[0]].shape[1:] == (len(found.labels),) else (),
        licence=found.licence,
    )
