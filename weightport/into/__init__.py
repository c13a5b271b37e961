"""Weights for a class that exists already: match its graph to the source's, and absorb what differs."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from weightport import progress
from weightport.backends.emitted import Emitted
from weightport.backends.torch.read.keys import COUNTER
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

_RETURNS = {"softmax": "probabilities", "log-softmax": "log-probabilities"}


def _final_softmaxes(graph: Graph) -> set[tuple[int, str]]:
    """The place and the kind of each output that is a softmax over classes."""
    nodes = [graph[name] for name in graph.outputs]
    return {
        (i, "log-softmax" if node.op.log else "softmax")
        for i, node in enumerate(nodes)
        if isinstance(node.op, ops.Softmax) and node.op.axis == len(node.shape) - 1
    }


def _softmax_notes(ours: Mapping[int, str], theirs: Mapping[int, str]) -> Iterator[str]:
    for place in sorted({*ours, *theirs}):
        a, b = (_RETURNS.get(side.get(place, ""), "logits") for side in (ours, theirs))
        if place in theirs:
            yield f"The target's final {theirs[place]} was passed over: it returns {b}, and the source {a}."
        else:
            yield f"The source's final {ours[place]} was passed over: the target returns logits."


def _before_softmax(graph: Graph, places: Collection[int]) -> Graph:
    outputs = tuple(graph[name].inputs[0] if i in places else name for i, name in enumerate(graph.outputs))
    return needed(replace(graph, outputs=outputs))


def _idle_notes(ours: Sequence[Node], theirs: Sequence[Node]) -> Iterator[str]:
    rates = [
        [node.op.rate for node in side if isinstance(node.op, ops.Dropout) and node.op.rate] for side in (ours, theirs)
    ]
    if rates[0] != rates[1]:
        counted = ([f"{rate:g}" + f" ({n}×)" * (n > 1) for rate, n in Counter(side).items()] for side in rates)
        first, second = (", ".join(side) or "none" for side in counted)
        yield f"Dropout was passed over, so training will differ: {first} in the source, {second} in the target."
    pools = [
        [repr(node.name) for node in side if isinstance(node.op, ops.AdaptivePool | ops.AvgPool | ops.MaxPool)]
        for side in (ours, theirs)
    ]
    if len(pools[0]) != len(pools[1]):
        side, names = ("source", pools[0]) if len(pools[0]) > len(pools[1]) else ("target", pools[1])
        yield f"The {side}'s pool {', '.join(names)} does nothing at this input size, and was passed over."


def _unused_note(saved: Mapping[str, Any], filled: Collection[str]) -> Iterator[str]:
    unused = [name for name in saved if name not in filled and not name.endswith(COUNTER)]
    if unused:
        parts = ", ".join(map(repr, dict.fromkeys(name.split(".")[0].split(":")[0] for name in unused)))
        yield f"{len(unused)} of the target's tensors play no part in inference and stay untrained, in {parts}."


def fit(model: Model, target: str, framework: Framework) -> Emitted:
    """The source's weights for `target`, which is `package.module:name` or `file.py:name`."""
    progress.step(f"Matching it to {target}")
    opened = open_target(model, target, framework)
    (ours, our_idle), (theirs, their_idle) = simplify(model.graph), simplify(opened.model.graph)
    our_ends, their_ends = _final_softmaxes(ours), _final_softmaxes(theirs)
    only_ours, only_theirs = dict(our_ends - their_ends), dict(their_ends - our_ends)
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
    notes += dict.fromkeys(_softmax_notes(only_ours, only_theirs))
    if absorbed.counts:
        listed = ", ".join(f"{difference} ({count}×)" for difference, count in absorbed.counts.items())
        notes.append(f"Absorbed in the weights: {listed}.")
    kept = {node.name for node in model.graph.nodes} - absorbed.changed
    probes = {a.name: b.origin for a, b in pairs if b.origin and a.name in kept}
    write = weights.write_torch if framework == "torch" else partial(weights.write_keras, opened.live)
    text, file = source.source(model, opened, framework), source.WEIGHTS_FILES[framework]
    return Emitted(text, file, filled, partial(write, saved, filled), probes, *opened.layouts, tuple(notes))
