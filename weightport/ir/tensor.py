"""Symbolic tensors, from which the builder, the readers and the passes all make their graphs."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from weightport.errors import ShapeError, WeightportError
from weightport.ir import ops
from weightport.ir.graph import Graph, Node, Probe, Scope, infer
from weightport.ir.model import Model
from weightport.ir.names import Names
from weightport.ir.shapes import Shape
from weightport.ir.weights import Weight
from weightport.limits import MAX_NESTING, MAX_NODES, MAX_WEIGHT_VALUES, check_limit

_SPELLED_OUT = 16  # the largest constant that is written into source rather than stored
_clock = itertools.count()


@dataclass(eq=False)
class Frame:
    """One call of a block. It becomes a `Scope`, under a name that no sibling has."""

    name: str
    kind: str
    parent: "Frame | None" = None

    def path(self) -> list["Frame"]:
        frames = [self]
        while frames[-1].parent is not None:
            frames.append(frames[-1].parent)
        return frames[::-1]


@dataclass(eq=False, repr=False)
class Tensor:
    """A node in the making. Tensors with the same `tie`, any hashable but None, share their weights."""

    op: ops.Op
    inputs: tuple["Tensor", ...]
    shape: Shape
    name: str
    frame: Frame | None = None
    weights: Mapping[str, Weight] = field(default_factory=dict)
    trainable: bool = True
    tie: object = None
    origin: Probe | None = None
    time: int = field(default_factory=_clock.__next__)

    def __repr__(self) -> str:
        return f"<Tensor {self.name!r} {list(self.shape)}>"


def apply(
    op: ops.Op,
    *inputs: Tensor,
    name: str | None = None,
    frame: Frame | None = None,
    weights: Mapping[str, Weight] | None = None,
    trainable: bool = True,
    tie: object = None,
    origin: Probe | None = None,
) -> Tensor:
    """Apply an op, checking shapes at once. `name` is local to `frame`, and gets a number if it is taken."""
    name = name or getattr(op, "function", None) or getattr(op, "operator", None) or op.name
    path = ".".join([*(block.name for block in frame.path()), name]) if frame else name
    shapes = [x.shape for x in inputs]
    shape = infer(path, op, shapes)
    if weights:
        given, needed = {role: list(weight.shape) for role, weight in weights.items()}, op.weights(*shapes)
        if given != (expected := {role: list(sizes) for role, sizes in needed.items()}):
            raise ShapeError(f"{op.name} {path!r}: expects the weights {expected}, got {given}")
    return Tensor(op, inputs, shape, name, frame, weights or {}, trainable, tie, origin)


def constant(value: Any, name: str | None = None, frame: Frame | None = None) -> Tensor:
    """A number or array: spelled out in the source if it is small, else stored as a frozen parameter."""
    array = np.asarray(value, dtype=np.float64)
    if array.size <= _SPELLED_OUT:
        return apply(ops.Constant(tuple(array.ravel().tolist()), array.shape), name=name, frame=frame)
    weights = {"value": Weight.of(array)}
    return apply(ops.Parameter(array.shape), name=name or "constant", frame=frame, weights=weights, trainable=False)


def needed(outputs: Sequence[Tensor]) -> set[Tensor]:
    found, pending = set(outputs), list(outputs)
    while pending:
        fresh = set(pending.pop().inputs) - found
        found |= fresh
        pending += fresh
    return found


def collect(name: str, outputs: Sequence[Tensor], inputs: Sequence[Tensor] | None = None) -> Model:
    """The model that computes `outputs`, with its nodes in the order in which they were made."""
    tensors = sorted(needed([*outputs, *(inputs or ())]), key=lambda tensor: tensor.time)
    check_limit("The number of layers", len(tensors), MAX_NODES)
    found = [tensor for tensor in tensors if isinstance(tensor.op, ops.Input)]
    inputs = found if inputs is None else inputs
    if not outputs or not inputs or len(inputs) != len(found) or set(inputs) != set(found):
        raise WeightportError(f"{name!r} needs an output and an input, and has to list each of its inputs once.")

    taken = Names()
    scopes: dict[Frame | None, tuple[Scope, ...]] = {None: ()}

    def claim(local: str, frame: Frame | None) -> tuple[str, str]:
        prefix = "".join(f"{scope.name}." for scope in scopes[frame])
        return prefix, taken.claim(prefix + local).removeprefix(prefix)

    names: dict[Tensor, str] = {}
    owners: dict[object, str] = {}
    nodes, stored = [], {}
    for x in tensors:
        if x.frame is not None and x.frame not in scopes:
            check_limit("The nesting of blocks", len(x.frame.path()), MAX_NESTING)
            for frame in x.frame.path():
                if frame not in scopes:
                    scopes[frame] = (*scopes[frame.parent], Scope(claim(frame.name, frame.parent)[1], frame.kind))
        names[x] = owner = "".join(claim(x.name, x.frame))
        if x.tie is not None and x.op.weights(*(i.shape for i in x.inputs)):
            owner = owners.setdefault(x.tie, owner)
        tied = owner if owner != names[x] else None
        reads = tuple(names[i] for i in x.inputs)
        nodes.append(Node(names[x], x.op, reads, x.shape, scopes[x.frame], x.trainable, tied, x.origin))
        if not tied:
            stored.update({f"{owner}.{role}": weight for role, weight in x.weights.items()})
    graph = Graph(name, tuple(nodes), tuple(names[x] for x in inputs), tuple(names[x] for x in outputs))
    check_limit("The number of weights", sum(map(math.prod, graph.weight_shapes.values())), MAX_WEIGHT_VALUES)
    return Model(graph, stored)


def rewrite(model: Model, visit: Callable[[Node, Tensor], Tensor]) -> Model:
    """Rebuild a model. `visit` gets each node and its copy, and returns the tensor that takes its place.

    Nodes keep the order in which their tensors were made, and those that no output needs any more are dropped.
    """
    graph = model.graph
    frames: dict[tuple[Scope, ...], Frame | None] = {(): None}
    made: dict[str, Tensor] = {}
    for node in graph.nodes:
        for depth, scope in enumerate(node.scope, 1):
            if node.scope[:depth] not in frames:
                frames[node.scope[:depth]] = Frame(scope.name, scope.kind, frames[node.scope[: depth - 1]])
        weights = {role: model.stored[node.key(role)] for role in graph.roles(node)} if model.stored else {}
        inputs = tuple(made[name] for name in node.inputs)
        tie = node.tied or node.name if node.name in graph.shared else None
        frame = frames[node.scope]
        copy = Tensor(node.op, inputs, node.shape, node.label, frame, weights, node.trainable, tie, node.origin)
        made[node.name] = visit(node, copy)
    rebuilt = collect(graph.name, [made[name] for name in graph.outputs], [made[name] for name in graph.inputs])
    return replace(model, graph=rebuilt.graph, stored=rebuilt.stored)
