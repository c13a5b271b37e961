"""Weights for a class that exists already: match its graph to the source's, and absorb what differs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from weightport import progress
from weightport.backends.emitted import Emitted
from weightport.backends.variables import variables
from weightport.errors import WeightportError
from weightport.into import source, weights
from weightport.into.absorb import absorb
from weightport.into.target import open_target
from weightport.ir import ops
from weightport.ir.graph import Graph, Node
from weightport.ir.match import Mismatch, match
from weightport.ir.model import Framework, Model
from weightport.ir.simplify import needed, simplify

__all__ = ["fit"]


def _final_softmaxes(graph: Graph) -> set[int]:
    """The places of the outputs that are a softmax over classes."""
    nodes = [graph[name] for name in graph.outputs]
    return {i for i, node in enumerate(nodes) if node.op == ops.Softmax(len(node.shape) - 1, log=False)}


def _before_softmax(graph: Graph, places: Collection[int]) -> Graph:
    outputs = tuple(graph[name].inputs[0] if i in places else name for i, name in enumerate(graph.outputs))
    return needed(replace(graph, outputs=outputs))


def _idle_notes(ours: Sequence[Node], theirs: Sequence[Node]) -> Iterator[str]:
    rates = [
        [node.op.rate for node in side if isinstance(node.op, ops.Dropout) and node.op.rate] for side in (ours, theirs)
    ]
    if rates[0] != rates[1]:
        first, second = (", ".join(f"{rate:g}" for rate in dict.fromkeys(side)) or "none" for side in rates)
        yield f"Dropout was passed over, so training will differ: {first} in the source, {second} in the target."
    pools = [
        [repr(node.name) for node in side if isinstance(node.op, ops.AdaptivePool | ops.AvgPool | ops.MaxPool)]
        for side in (ours, theirs)
    ]
    if len(pools[0]) != len(pools[1]):
        side, names = ("source", pools[0]) if len(pools[0]) > len(pools[1]) else ("target", pools[1])
        yield f"The {side}'s pool {', '.join(names)} does nothing at this input size, and was passed over."


def _unused_note(saved: Mapping[str, Any], filled: Collection[str]) -> Iterator[str]:
    unused = [name for name in saved if name not in filled and not name.endswith("num_batches_tracked")]
    if unused:
        parts = ", ".join(map(repr, dict.fromkeys(name.split(".")[0].split(":")[0] for name in unused)))
        yield f"{len(unused)} of the target's tensors play no part in inference and stay untrained, in {parts}."


def fit(model: Model, target: str, framework: Framework) -> Emitted:
    """The source's weights for `target`, which is `package.module:name` or `file.py:name`."""
    progress.step(f"Matching it to {target}")
    opened = open_target(model, target, framework)
    (ours, our_idle), (theirs, their_idle) = simplify(model.graph), simplify(opened.model.graph)
    only_ours, only_theirs = (_final_softmaxes(a) - _final_softmaxes(b) for a, b in ((ours, theirs), (theirs, ours)))
    ours, theirs = _before_softmax(ours, only_ours), _before_softmax(theirs, only_theirs)
    saved = variables(opened.live, framework)
    try:
        pairs = match(ours, theirs)
        absorbed = absorb(ours, model.stored, theirs, pairs)
        filled = weights.native(opened, saved, absorbed)
    except Mismatch as mismatch:
        raise WeightportError(
            f"{model.graph.name} does not fit into {target}: {mismatch}. Weights cannot make up for that. "
            "Without --into, weightport writes the source's own network, exactly."
        ) from None

    notes = [*_idle_notes(our_idle, their_idle), *_unused_note(saved, filled)]
    if only_ours:
        notes.append("The source's final softmax was passed over: the target returns logits.")
    if only_theirs:
        notes.append("The target's final softmax was passed over: it returns probabilities, and the source logits.")
    if absorbed.counts:
        listed = ", ".join(f"{difference} ({count}×)" for difference, count in absorbed.counts.items())
        notes.append(f"Absorbed in the weights: {listed}.")
    probes = {a.name: b.origin for a, b in pairs if b.origin and a.name not in absorbed.changed}
    write = weights.write_torch if framework == "torch" else partial(weights.write_keras, opened.live)
    text, file = source.source(model, opened, framework), source.WEIGHTS_FILES[framework]
    return Emitted(text, file, filled, partial(write, saved, filled), probes, *opened.layouts, tuple(notes))
