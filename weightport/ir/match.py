"""Which layer of the target stands for which of the source, decided by structure and never by name or position."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from weightport.errors import WeightportError
from weightport.ir import ops
from weightport.ir.describe import operation, settings
from weightport.ir.graph import Graph, Node

Pair = tuple[Node, Node]  # the source's, the target's

# The arguments that `absorb` makes up for in the weights, or that only matter in training.
_ABSORBED: dict[type[ops.Op], tuple[str, ...]] = {
    ops.Conv: ("bias",),
    ops.ConvTranspose: ("bias",),
    ops.Dense: ("bias",),
    ops.BatchNorm: ("epsilon", "momentum", "scale", "center", "frozen"),
    ops.LayerNorm: ("scale", "center"),
    ops.GroupNorm: ("scale", "center"),
    ops.Flatten: ("order",),
}
_COMMUTATIVE = ("add", "multiply", "maximum", "minimum")


class Mismatch(WeightportError):
    """The target is another network than the source."""


def _rounded(value: Any) -> Any:
    """Files hold 0.001 as itself or as its nearest float32, which is what the frameworks compute with."""
    if isinstance(value, tuple):
        return tuple(map(_rounded, value))
    return float(str(np.float32(value))) if isinstance(value, float) else value


def _arguments(op: ops.Op) -> dict[str, Any]:
    return {key: _rounded(value) for key, value in vars(op).items() if key not in _ABSORBED.get(type(op), ())}


def _operands(node: Node, forms: dict[str, int]) -> list[str]:
    commutes = isinstance(node.op, ops.Elementwise) and node.op.operator in _COMMUTATIVE
    return sorted(node.inputs, key=forms.__getitem__) if commutes else list(node.inputs)


def _forms(graph: Graph, numbers: dict[Hashable, int]) -> dict[str, int]:
    """A number for each node, which two nodes share if the same ops lead to them from the inputs."""
    forms: dict[str, int] = {}
    for node in graph.nodes:
        place = graph.inputs.index(node.name) if isinstance(node.op, ops.Input) else None
        operands = tuple(forms[name] for name in _operands(node, forms))
        form = (node.op.name, tuple(_arguments(node.op).values()), node.shape, operands, place)
        forms[node.name] = numbers.setdefault(form, len(numbers))
    return forms


def _named(node: Node) -> str:
    return f"{node.name!r} ({f'{operation(node.op)} {settings(node.op)}'.strip()})"


def _contrast(ours: Node, theirs: Node) -> list[str]:
    """The arguments in which two nodes of one op differ."""
    first, second = _arguments(ours.op), _arguments(theirs.op)
    return [
        f"its {key} is {first[key]} in the source and {second[key]} in the target"
        for key in first
        if first[key] != second[key]
    ]


def _first_difference(source: Graph, target: Graph, ours: dict[str, int], theirs: dict[str, int]) -> str:
    """The earliest node with a form that the other side lacks reads only what both sides have."""
    common = set(ours.values()) & set(theirs.values())
    strangers = [node for node in target.nodes if theirs[node.name] not in common]
    node = next((node for node in source.nodes if ours[node.name] not in common), None)
    if node is None:
        return f"the target goes on with {_named(strangers[0])}" if strangers else "their outputs are other layers"
    reads = {ours[name] for name in node.inputs}
    rivals = [other for other in strangers if {theirs[name] for name in other.inputs} == reads]
    alike = [other for other in rivals if type(other.op) is type(node.op)]
    if alike:
        rival = min(alike, key=lambda other: len(_contrast(node, other)))
        reasons = "; ".join(_contrast(node, rival)) or "they take their inputs in another order"
        return f"the source's {node.op.name} {node.name!r} differs from the target's {rival.name!r}: {reasons}"
    return f"where the source has {_named(node)}, the target has {_named(rivals[0]) if rivals else 'no such layer'}"


def match(source: Graph, target: Graph) -> list[Pair]:
    """Pair the nodes of two simplified graphs, in the target's order."""
    for kind, a, b in (("inputs", source.inputs, target.inputs), ("outputs", source.outputs, target.outputs)):
        if len(a) != len(b):
            raise Mismatch(f"the number of {kind} is {len(a)} in the source and {len(b)} in the target")
    numbers: dict[Hashable, int] = {}
    ours, theirs = _forms(source, numbers), _forms(target, numbers)
    if [ours[name] for name in source.outputs] != [theirs[name] for name in target.outputs]:
        raise Mismatch(_first_difference(source, target, ours, theirs))

    # Siblings often have one form, so only the way back from the outputs tells which is which.
    partners: dict[str, dict[str, None]] = {node.name: {} for node in target.nodes}
    for name, other in zip(source.outputs, target.outputs, strict=True):
        partners[other][name] = None
    for node in reversed(target.nodes):
        names = list(partners[node.name])
        if len(names) > 1 and target.roles(node):
            raise Mismatch(f"the target has only {node.name!r} where the source has {names[0]!r} and {names[1]!r}")
        for name in names:
            for operand, other in zip(_operands(source[name], ours), _operands(node, theirs), strict=True):
                partners[other][operand] = None
    return [(source[name], node) for node in target.nodes for name in partners[node.name]]
