"""Run both sides on one batch, and compare their outputs and layers."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from weightport.backends.runner import Precision, Result, Tap
from weightport.ir import ops
from weightport.ir.graph import Graph
from weightport.ir.shapes import Ints, invert
from weightport.ir.weights import Array
from weightport.verification.hosts import ModelFailure
from weightport.verification.inputs import Batch
from weightport.verification.measure import measure, without_masks
from weightport.verification.report import FLOAT32_LIMIT, FLOAT64_LIMIT, Comparison, Difference
from weightport.verification.sides import Side


class SideFailure(Exception):
    """One of the models failed. `layers` were compared before it did."""

    def __init__(self, side: Side, reason: str, layers: tuple[Difference, ...] = ()) -> None:
        super().__init__(reason)
        self.side, self.layers = side, layers


@dataclass(frozen=True)
class Trial:
    """`scores` has each output of both sides in the IR's layout, before its softmax where both show it."""

    batch: Batch
    comparison: Comparison
    results: tuple[Result, Result]
    scores: tuple[tuple[Array, Array], ...]


def arranged(array: Array, permutation: Ints) -> Array:
    """A tensor of another rank is left as it is, to be reported by its shape."""
    return array.transpose(permutation) if array.ndim == len(permutation) else array


@dataclass(frozen=True)
class Pair:
    """The two models. `folded` says that weights were computed from others, and so rounded to float32.

    `loose_softmax` allows a final softmax, or its logarithm, on one side only, as a stock class may have it.
    """

    graph: Graph
    source: Side
    converted: Side
    folded: bool = False
    loose_softmax: bool = False

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.source, self.converted

    @cached_property
    def rounded(self) -> dict[str, str]:
        """The nodes that keep float32's rounding in a float64 run, each with the reason."""
        if self.folded:
            return {node.name: "weights were folded and stored as float32" for node in self.graph.nodes}
        reasons: dict[str, str] = {}
        has_keras = any(side.framework == "keras" for side in self.sides)
        for node in self.graph.nodes:
            if reason := next((reasons[name] for name in node.inputs if name in reasons), None):
                reasons[node.name] = reason
            elif has_keras and isinstance(node.op, ops.Resize) and node.op.method == "linear":
                reasons[node.name] = f"Keras' resize has float32 weights, from {node.name!r} on"
        return reasons

    def limit(self, node: str, precision: Precision) -> float:
        return FLOAT64_LIMIT if precision == "float64" and node not in self.rounded else FLOAT32_LIMIT

    def ask(self, method: str, arguments: Callable[[Side], tuple[Any, ...]]) -> tuple[Any, Any]:
        """Call a method of both runners at once."""
        pending = [side.host.ask(method, *arguments(side)) for side in self.sides]
        answers, failures = [], []
        for side, answer in zip(self.sides, pending, strict=True):
            try:
                answers.append(answer())
            except ModelFailure as failure:
                failures.append(SideFailure(side, str(failure)))
        if failures:
            raise failures[0]
        return answers[0], answers[1]

    def converted_weight(self, name: str) -> Array | None:
        try:
            weight: Array | None = self.converted.host.ask("weight", name)()
        except ModelFailure as failure:
            raise SideFailure(self.converted, str(failure)) from None
        return weight

    def run(self, batch: Batch, precision: Precision, layers: bool) -> Trial:
        # Both precisions get the same numbers, so that they differ in nothing but rounding.
        arrays = [array.astype(np.float32) for array in batch.arrays]
        shared = self.source.watches.keys() & self.converted.watches.keys() if layers else set()

        def arguments(side: Side) -> tuple[Any, ...]:
            given = [array.transpose(layout) for array, layout in zip(arrays, side.inputs, strict=True)]
            return given, precision, {side.watches[name].tap for name in shared}

        try:
            results = self.ask("run", arguments)
        except SideFailure as failure:
            if failure.side is self.converted and shared:
                raise SideFailure(failure.side, str(failure), self._layers(precision)) from None
            raise
        if fractional := [position for position in results[0].integer_inputs if (arrays[position] % 1).any()]:
            return self.run(batch.in_integers(fractional), precision, layers)
        for side, result in zip(self.sides, results, strict=True):
            if len(result.outputs) != len(self.graph.outputs):
                raise SideFailure(side, f"it gives {len(result.outputs)} outputs, not {len(self.graph.outputs)}")
        views = [self._views(index, results) for index in range(len(self.graph.outputs))]
        outputs = tuple(
            measure((name, label, label), a, b, self.limit(name, precision))
            for name, found in zip(self.graph.outputs, views, strict=True)
            for label, (a, b) in found.items()
        )
        comparison = Comparison(outputs, self._layers(precision) if shared else ())
        return Trial(batch, comparison, results, tuple(next(iter(found.values())) for found in views))

    def _views(self, index: int, results: Sequence[Result]) -> dict[str, tuple[Array, Array]]:
        """An output of both sides, under a label: first before its softmax or sigmoid, if it has one, then as it is."""
        label = "the output" if len(self.graph.outputs) == 1 else f"output {index}"
        back = [invert(side.outputs[index]) for side in self.sides]
        a, b = (arranged(result.outputs[index], order) for result, order in zip(results, back, strict=True))
        raw = [result.logits[index] for result in results]
        early_a, early_b = (x if x is None else arranged(x, order) for x, order in zip(raw, back, strict=True))
        before = f"{label} before its softmax or sigmoid"
        last = self.graph[self.graph.outputs[index]].op
        if early_a is not None and early_b is not None:
            if self.loose_softmax and isinstance(last, ops.Softmax):  # either may be a logarithm
                a, b = (np.exp(x) if x.max() <= 0 else x for x in (a, b))
            return {before: (early_a, early_b), label: (a, b)}
        if self.loose_softmax and early_a is not None and isinstance(last, ops.Softmax):
            return {before: (early_a, b)}
        if self.loose_softmax and early_b is not None and not isinstance(last, ops.Softmax):
            return {before: (a, early_b)}
        if isinstance(last, ops.Softmax) and not last.log:  # out of sight, as inside a subclassed layer
            return {f"the logarithm of {label}": (np.log(a.clip(1e-30)), np.log(b.clip(1e-30))), label: (a, b)}
        return {label: (a, b)}

    def _layers(self, precision: Precision) -> tuple[Difference, ...]:
        try:
            seen = self.ask("watched", lambda side: ())
        except SideFailure:  # a model that could not be opened has no layers
            return ()
        found = (self._layer(node.name, seen, precision) for node in self.graph.nodes)
        return tuple(filter(None, found))

    def _layer(
        self, node: str, seen: Sequence[Mapping[Tap, tuple[str, int]]], precision: Precision
    ) -> Difference | None:
        """Tensors are fetched one by one, as a deep network's take gigabytes."""
        names, calls = [], []
        for side, reached in zip(self.sides, seen, strict=True):
            watch = side.watches.get(node)
            if not watch or watch.tap not in reached or watch.call >= reached[watch.tap][1]:
                return None
            layer, count = reached[watch.tap]
            names.append(f"{'the input of ' * (watch.tap.part == 'input')}{layer!r}")
            # Keras runs a shared layer's calls in an order of its own, so any of them may be the one.
            others = range(count) if side.framework == "keras" else ()
            calls.append([watch.call, *(call for call in others if call != watch.call)])

        def compare(first: int, second: int) -> Difference | None:
            watches = [side.watches[node] for side in self.sides]
            arrays = self.ask("tensor", lambda side: (side.watches[node].tap, first if side is self.source else second))
            a, b = (arranged(array, watch.transpose) for array, watch in zip(arrays, watches, strict=True))
            if a.shape[:1] != b.shape[:1] and len(calls[0]) > 1:
                return None  # TimeDistributed calls its layer once for each step
            if a.shape != b.shape and any(watch.tap.part == "input" for watch in watches):
                return None  # padding was added between the node and the layer that reads it
            return measure((node, names[0], names[1]), *without_masks(a, b), self.limit(node, precision))

        stated = compare(calls[0][0], calls[1][0])
        if stated is None or stated.agrees:
            return stated
        pairs = [*((call, calls[1][0]) for call in calls[0][1:]), *((calls[0][0], call) for call in calls[1][1:])]
        return min([stated, *filter(None, (compare(*pair) for pair in pairs))], key=lambda found: found.error)


def merge(graph: Graph, comparisons: Iterable[Comparison]) -> Comparison:
    """The largest error and the largest spread of each tensor."""
    comparisons = list(comparisons)

    def worst(differences: Iterable[Difference]) -> list[Difference]:
        kept: dict[tuple[str, str], Difference] = {}
        for new in differences:
            old = kept.get((new.node, new.source), replace(new, error=-math.inf))
            spread = max(old.spread, new.spread)
            kept[new.node, new.source] = replace(new if new.error > old.error else old, spread=spread)
        return list(kept.values())

    order = {node.name: position for position, node in enumerate(graph.nodes)}
    layers = sorted(worst(layer for each in comparisons for layer in each.layers), key=lambda layer: order[layer.node])
    return Comparison(tuple(worst(output for each in comparisons for output in each.outputs)), tuple(layers))
