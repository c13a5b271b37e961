"""The JSON form of a graph, and of the frozen dataclasses stored beside it."""

import math
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from weightport.errors import WeightportError
from weightport.ir.graph import Graph, infer
from weightport.ir.ops import OPS, Input, Op
from weightport.ir.shapes import Ints, Shape
from weightport.limits import MAX_NESTING, MAX_NODES, check_limit

FORMAT = 1
T = TypeVar("T")


@cache
def _defaults(kind: type) -> dict[str, Any]:
    return {field.name: field.default for field in fields(kind)}


_hints = cache(get_type_hints)


def encode(value: Any) -> Any:
    """A dataclass as strict JSON data. Fields at their default are left out."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    kind: type = type(value)
    data = {"name": value.name} if isinstance(value, Op) else {}
    for key, default in _defaults(kind).items():
        if (item := getattr(value, key)) != default or default is MISSING:
            data[key] = encode(item)
    return data


def decode(kind: type[T], data: Any, where: str) -> T:
    """The inverse of `encode`, checking every value against its annotation."""
    return cast(T, _decode(kind, data, where))


def _decode(kind: Any, data: Any, where: str) -> Any:
    if kind is Any or (type(data) is kind and kind in (int, str, bool, NoneType)):
        return data
    origin, options = get_origin(kind), get_args(kind)
    if kind is float and (type(data) is float or data in ("inf", "-inf") or (type(data) is int and abs(data) < 1e300)):
        return float(data)
    if origin is Literal and data in options:
        return data
    if origin in (Union, UnionType):
        failures = []
        for option in options:
            try:
                return _decode(option, data, where)
            except WeightportError as error:
                failures.append(error)
        raise failures[0]
    if origin is tuple and isinstance(data, list):
        kinds = options[:1] * len(data) if options[-1] is ... else options
        if len(kinds) == len(data):
            return tuple(_decode(k, item, f"{where}[{i}]") for i, (k, item) in enumerate(zip(kinds, data, strict=True)))
    if origin is dict and isinstance(data, dict):
        return {key: _decode(options[1], item, f"{where}.{key}") for key, item in data.items()}
    if kind is Op and isinstance(data, dict) and str(data.get("name")) in OPS:
        return _decode(OPS[data["name"]], {key: item for key, item in data.items() if key != "name"}, where)
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(data, dict):
        required = {f.name for f in fields(kind) if f.default is MISSING and f.default_factory is MISSING}
        if wrong := (required - data.keys()) | (data.keys() - _defaults(kind).keys()):
            raise WeightportError(f"{where} has missing or unknown entries: {sorted(wrong)}")
        return kind(**{key: _decode(_hints(kind)[key], item, f"{where}.{key}") for key, item in data.items()})
    raise WeightportError(f"{where} cannot be {data!r:.80}")


def to_json(graph: Graph) -> dict[str, Any]:
    return {"format": FORMAT, **encode(graph)}


def from_json(data: Any) -> Graph:
    """Read a graph, inferring every shape again."""
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise WeightportError(f"The graph is not in format {FORMAT}. If a newer weightport wrote it, upgrade.")
    if isinstance(data.get("nodes"), list):
        check_limit("The number of layers", len(data["nodes"]), MAX_NODES)
    graph = decode(Graph, {key: item for key, item in data.items() if key != "format"}, "graph")
    shapes: dict[str, Shape] = {}
    roles: dict[str, dict[str, Ints]] = {}
    for node in graph.nodes:
        check_limit("The nesting of blocks", len(node.scope), MAX_NESTING)
        if node.name in shapes or not all(name in shapes for name in node.inputs):
            raise WeightportError(f"Node {node.name!r} is defined twice, or reads a node that does not precede it.")
        given = [shapes[name] for name in node.inputs]
        shapes[node.name] = infer(node.name, node.op, given)
        weights = node.op.weights(*given)
        if shapes[node.name] != node.shape or (node.tied is not None and roles.get(node.tied) != weights):
            raise WeightportError(f"Node {node.name!r} does not have the shape or the weights that it states.")
        roles[node.name] = weights
    inputs = sorted(node.name for node in graph.nodes if isinstance(node.op, Input))
    if not inputs or sorted(graph.inputs) != inputs or not graph.outputs or set(graph.outputs) - shapes.keys():
        raise WeightportError("The graph's inputs and outputs do not match its nodes.")
    return graph
