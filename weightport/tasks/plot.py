"""A graph as an SVG picture: a box for each layer, a frame for each block, and shapes on the edges."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

from weightport.ir import ops
from weightport.ir.blocks import Block, nest
from weightport.ir.describe import dimensions, operation, per_axis, sample_shape, settings
from weightport.ir.graph import Graph, Node
from weightport.tasks.layout import Figure, Row, arrange
from weightport.wording import printable

_MARGIN = 10  # inside a frame
_HEADING = 20  # the height of a frame's title
_GUTTER = 36  # between columns
_LETTER = {"title": 7.4, "detail": 5.6, "shape": 6.0, "heading": 7.0}  # an SVG cannot measure its text
_STYLE = """
text { font-family: Helvetica, Arial, "Liberation Sans", sans-serif; text-anchor: middle; fill: #1f2933 }
.title { font-size: 13px } .detail { font-size: 10.5px; fill: #52606d } .shape { font-size: 10.5px; fill: #3e4c59 }
.heading { font-size: 13px; font-weight: bold; text-anchor: start } .kind { font-weight: normal; fill: #616e7c }
path { fill: none; stroke: #9aa5b1; stroke-width: 1.2 } .arrow { marker-end: url(#arrow) }
marker path { fill: #7b8794; stroke: none } .frame { fill: none; stroke: #cbd2d9 }
.weights { fill: #dbeafe; stroke: #7ba7e0 } .pool { fill: #dcf5e3; stroke: #74bb8a }
.merge { fill: #fdeccb; stroke: #dcab55 } .end { fill: #ece2fb; stroke: #a98be0 }
.other { fill: #f0f2f5; stroke: #aab3bd }
"""
_COLOURS: dict[str, tuple[type[ops.Op], ...]] = {
    "weights": (ops.Conv, ops.ConvTranspose, ops.Dense, ops.Parameter, ops.Einsum),
    "pool": (ops.MaxPool, ops.AvgPool, ops.AdaptivePool, ops.Reduce, ops.Resize),
    "merge": (ops.Concatenate, ops.Elementwise),
    "end": (ops.Input,),
}
_FOLLOWERS = (ops.BatchNorm, ops.Activation, ops.PRelu, ops.Clip, ops.Dropout, ops.Softmax)
_MOST_IN_A_BOX = 4
_MOST_IN_A_FRAME = 40  # a frame cannot be folded into columns


@dataclass(frozen=True)
class _Frame:
    block: Block
    name: str
    parts: list["_Frame | list[Node]"]
    boxes: int


def _parts(graph: Graph, block: Block, prefix: str = "") -> list[_Frame | list[Node]]:
    """A block's boxes and frames. Normalisations and activations join the box before them."""
    parts: list[_Frame | list[Node]] = []
    for item in block.items:
        if isinstance(item, Block):
            inner = _parts(graph, item, f"{item.name}.")
            boxes = sum(part.boxes if isinstance(part, _Frame) else 1 for part in inner)
            framed = item.kind and len(inner) > 1 and boxes <= _MOST_IN_A_FRAME
            parts += [_Frame(item, prefix + item.name, inner, boxes)] if framed else inner
        elif not isinstance(item.op, ops.Constant) or item.name in graph.outputs:
            parts.append([item])
    joined: list[_Frame | list[Node]] = []
    ending: dict[str, list[Node]] = {}
    for part in parts:
        if isinstance(part, list) and isinstance(part[0].op, _FOLLOWERS) and graph.sole_reader(part[0].inputs[0]):
            box = ending.get(part[0].inputs[0])
            if box and len(box) + len(part) <= _MOST_IN_A_BOX:
                box += part
                ending[part[-1].name] = box
                continue
        joined.append(part)
        if isinstance(part, list):
            ending[part[-1].name] = part
    return joined


def _title(graph: Graph, node: Node) -> str:
    op, name = node.op, operation(node.op).replace("_", " ")
    match op:
        case ops.Conv() | ops.ConvTranspose() | ops.MaxPool() | ops.AvgPool():
            window = op.window if isinstance(op, ops.MaxPool | ops.AvgPool) else op.kernel[:-2]
            return f"{name} {dimensions(window)}" + (f" /{per_axis(op.stride)}" if max(op.stride) > 1 else "")
        case ops.Dense():
            return f"dense {op.kernel[1]}"
        case ops.Input():
            return node.name
        case ops.Reduce() if len(node.shape) > 1 and op.axes == tuple(range(1, len(graph[node.inputs[0]].shape) - 1)):
            return f"global {name}"
    sources = [graph[name].op for name in node.inputs]
    return " ".join([name, *(f"{c.values[0]:g}" for c in sources if type(c) is ops.Constant and len(c.values) == 1)])


def _text(kind: str, y: float, text: str) -> str:
    return f'<text class="{kind}" y="{y:g}">{escape(printable(text))}</text>'


def _line(x: float, top: float, bottom: float) -> str:
    return f'<path d="M{x:.1f} {top:.1f}V{bottom:.1f}"/>' if bottom > top else ""


def _drawn(graph: Graph, names: Sequence[str]) -> list[str]:
    """Constants are written into the box that reads them, and have no edge."""
    return [name for name in names if not isinstance(graph[name].op, ops.Constant) or name in graph.outputs]


def _box(colour: str, title: str, detail: str, tip: str, entries: Sequence[str], gives: Node | None) -> Figure:
    title = title if len(title) <= 40 else title[:39] + "…"
    shape = sample_shape(gives.shape) if gives else ""
    texts = {"title": printable(title), "detail": detail, "shape": shape}
    width, height = round(max(len(text) * _LETTER[kind] for kind, text in texts.items())) + 10, 33 if detail else 22
    svg = [
        f"<title>{escape(tip)}</title>",
        f'<rect class="{colour}" x="{-width / 2:g}" width="{width}" height="{height}" rx="5"/>',
        _text("title", 15, title),
        _text("detail", 28, detail) if detail else "",
    ]
    if gives:
        svg += [_line(0, height, height + 3), _text("shape", height + 13, shape)]
    exits = {gives.name: 0.0} if gives else {}
    return Figure(width, height + 16 * bool(gives), "".join(svg), dict.fromkeys(entries), exits)


def _layers(graph: Graph, nodes: Sequence[Node]) -> Figure:
    first = nodes[0]
    colour = next((colour for colour, kinds in _COLOURS.items() if isinstance(first.op, kinds)), "other")
    detail = ", ".join(operation(node.op).replace("batch_", "") for node in nodes[1:])
    tip = "\n".join(f"{printable(node.name)}: {operation(node.op)} {settings(node.op)}".rstrip() for node in nodes)
    return _box(colour, _title(graph, first), detail, tip, _drawn(graph, first.inputs), nodes[-1])


def _at(x: float, y: float, svg: str) -> str:
    return f'<g transform="translate({x:.1f} {y:.1f})">{svg}</g>\n' if svg else ""


def _stack(rows: Sequence[Row], entries: Mapping[str, float]) -> Figure:
    """Draw rows one below the other, with the edges between them."""
    svg, y, ends = [], 0.0, entries
    for row in rows:
        edges = []
        for figure, x in row:
            for name, port in figure.entries.items():
                if port is None:  # several edges enter a box side by side, each from its own direction
                    port = (len(figure.entries) > 1) * figure.width * 0.4 * math.tanh((ends[name] - x) / 150)
                edges.append((ends[name], x + port, figure.entries[name] is None))
        gap = min(12 + max((abs(a - b) for a, b, _ in edges), default=0) / 7, 44)
        for a, b, arrow in edges:
            kind = ' class="arrow"' if arrow else ""
            middle, end = y + gap / 2 - 3, y + gap - 6
            svg.append(
                f'<path{kind} d="M{a:.1f} {y:.1f}C{a:.1f} {middle:.1f} {b:.1f} {middle:.1f} {b:.1f} {end:.1f}v6"/>'
            )
        top, y = y + gap, y + gap + max(figure.height for figure, _ in row)
        ends = {name: x + port for figure, x in row for name, port in figure.exits.items()}
        for figure, x in row:
            svg += [_at(x, top, figure.svg), *(_line(ends[name], top + figure.height, y) for name in figure.exits)]
    width = 2 * max(abs(x) + figure.width / 2 for row in rows for figure, x in row)
    return Figure(width, y, "".join(svg), entries, ends)


def _figure(graph: Graph, part: _Frame | list[Node]) -> Figure:
    if isinstance(part, list):
        return _layers(graph, part)
    inputs, outputs = _drawn(graph, part.block.inputs), _drawn(graph, part.block.outputs)
    rows = arrange([_figure(graph, inner) for inner in part.parts], inputs, outputs)
    places = {name: x for figure, x in rows[0] for name in figure.entries}
    ports = dict.fromkeys(inputs, 0.0) if len(inputs) == 1 else places
    body = _stack(rows, ports)
    name, kind = printable(part.name), printable(part.block.kind)
    kind = "" if kind in name else kind
    # The title stays clear of an edge that enters in the middle.
    width = max(body.width + 2 * _MARGIN, 2 * (max(len(name), len(kind)) * _LETTER["heading"] + _MARGIN + 4))
    height = _HEADING + body.height + 4
    left = _MARGIN - width / 2
    svg = [
        f'<rect class="frame" x="{-width / 2:.1f}" width="{width:.1f}" height="{height:.1f}" rx="9"/>',
        _at(left, 16, _text("heading", 0, name)),
        _at(6 + _MARGIN + max(ports.values(), default=0), 16, _text("heading kind", 0, kind) if kind else ""),
        *(_line(x, 0, _HEADING) for x in ports.values()),
        _at(0, _HEADING, body.svg),
        *(_line(body.exits[name], height - 4, height) for name in outputs),
    ]
    return Figure(width, height, "".join(svg), ports, {name: body.exits[name] for name in outputs})


def _columns(rows: Sequence[Row]) -> list[Figure]:
    """Fold a tall picture into columns, breaking only where a single tensor passes."""
    whole = _stack(rows, {})
    count = max(1, round(math.sqrt(whole.height / max(whole.width, 400) / 1.2)))
    heights = [max(figure.height for figure, _ in row) + 12 for row in rows]
    columns: list[Figure] = []
    start, passed, total = 0, 0.0, sum(heights)
    for i, row in enumerate(rows, 1):
        passed += heights[i - 1]
        single = sum(len(figure.exits) for figure, _ in row) == 1
        if i == len(rows) or (single and passed + heights[i] / 2 > total / count and len(columns) < count - 1):
            columns.append(_stack(rows[start:i], dict.fromkeys(columns[-1].exits, 0.0) if columns else {}))
            start, passed = i, 0.0
    return columns


def plot(graph: Graph) -> str:
    """The text of an SVG file. Hovering over a box shows its layers' names and arguments."""
    figures = [_layers(graph, [graph[name]]) for name in graph.inputs]
    figures += [_figure(graph, part) for part in _parts(graph, nest(graph))]
    for i, name in enumerate(graph.outputs):
        title = "output" if len(graph.outputs) == 1 else f"output {i}"
        figures.append(_box("end", title, "", printable(name), [name], None))
    columns = _columns(arrange(figures))
    svg, left, top = [], _GUTTER / 2, 44
    for column, following in zip(columns, [*columns[1:], None], strict=True):
        middle, gutter = left + column.width / 2, left + column.width + _GUTTER / 2
        svg.append(_at(middle, top, column.svg))
        left += column.width + _GUTTER
        if following:
            (port,) = column.exits.values()
            turns = f"v4q0 8 8 8H{gutter - 8:.1f}q8 0 8-8V{top}q0-8 8-8H{left + following.width / 2 - 8:.1f}q8 0 8 8"
            svg.append(f'<path d="M{middle + port:.1f} {top + column.height:.1f}{turns}"/>')
    heading = f"{graph.name}: {graph.parameters:,} parameters"
    width = math.ceil(max(left - _GUTTER / 2, len(printable(heading)) * _LETTER["heading"] + _GUTTER))
    height = math.ceil(top + max(column.height for column in columns) + 24)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">\n'
        f"<style>{_STYLE}</style>\n"
        '<marker id="arrow" markerWidth="5" markerHeight="5" refX="4.5" refY="2.5" orient="auto">'
        '<path d="M0 0L5 2.5L0 5z"/></marker>\n'
        f'<rect width="100%" height="100%" fill="white"/>{_at(_GUTTER / 2, 24, _text("heading", 0, heading))}'
        f"{''.join(svg)}</svg>\n"
    )
