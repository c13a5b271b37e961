"""What a network is made of and what it costs, from its graph alone."""

import math
from typing import Any

from weightport.ir import ops
from weightport.ir.describe import operation, sample_shape, settings
from weightport.ir.graph import Graph, Node
from weightport.ir.shapes import product
from weightport.wording import printable


def multiply_adds(graph: Graph, node: Node) -> int | None:
    """For one sample, in convolutions and matrix products. None where that depends on a free size."""
    match node.op:
        case ops.Conv() | ops.Dense():
            return product((*node.op.kernel, *node.shape[1:-1]))
        case ops.ConvTranspose():
            return product((*node.op.kernel, *graph[node.inputs[0]].shape[1:-1]))
        case ops.Einsum() if len(node.inputs) > 1:
            sizes: dict[str, int | None] = {}
            for term, shape in zip(node.op.equation.split("->")[0].split(","), graph.input_shapes(node), strict=True):
                for letter, size in zip(term, (shape[0] or 1, *shape[1:]) if shape else (), strict=True):
                    sizes[letter] = sizes.get(letter) or size
            return product(list(sizes.values()))
    return 0


def _parameters(graph: Graph, node: Node) -> int:
    """Shared weights count at their first use."""
    roles = {} if node.tied else graph.roles(node)
    return sum(math.prod(shape) for role, shape in roles.items() if role not in ops.STATISTICS)


def summarise(graph: Graph) -> dict[str, Any]:
    """The summary as JSON data."""
    counts = [multiply_adds(graph, node) for node in graph.nodes]
    nodes = [
        {
            "name": node.name,
            "op": node.op.name,
            "shape": list(node.shape),
            "inputs": list(node.inputs),
            "weights": {role: list(shape) for role, shape in graph.roles(node).items()},
            "parameters": _parameters(graph, node),
            "multiply_adds": count,
        }
        for node, count in zip(graph.nodes, counts, strict=True)
    ]
    return {
        "name": graph.name,
        "parameters": graph.parameters,
        "statistics": graph.statistics,
        "multiply_adds": None if None in counts else sum(count or 0 for count in counts),
        "nodes": nodes,
    }


def _count(value: int | None) -> str:
    return "?" if value is None else f"{value:,}" if value else ""


def table(graph: Graph) -> str:
    """The summary as text: a line for each layer, then the totals."""
    summary = summarise(graph)
    rows = [("Layer", "Operation", "Output", "Parameters", "Multiply-adds")]
    for node, entry in zip(graph.nodes, summary["nodes"], strict=True):
        what = f"{operation(node.op)} {settings(node.op)}{' (shared)' if node.tied else ''}"
        costs = _count(entry["parameters"]), _count(entry["multiply_adds"])
        rows.append((printable(node.name), what, sample_shape(node.shape), *costs))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<<>>", widths, strict=True)).rstrip()
        for row in rows
    ]
    rule = "-" * len(lines[0])
    totals = [f"{len(graph.nodes):,} layers", f"{graph.parameters:,} parameters"]
    if graph.statistics:
        totals[-1] += f" ({graph.parameters + graph.statistics:,} with batch-norm statistics)"
    if summary["multiply_adds"] is None:
        totals.append("multiply-adds depend on the input's size (give --input-shape)")
    else:
        totals.append(f"{summary['multiply_adds']:,} multiply-adds")
    return "\n".join([lines[0], rule, *lines[1:], rule, f"{printable(graph.name)}: {', '.join(totals)}"])
