"""Where the parts of a plot go: in rows, so that every edge joins one row to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from types import SimpleNamespace

SPACE = 12  # between neighbours in a row


@dataclass(frozen=True, eq=False)
class Figure:
    """A piece of SVG that hangs down from its origin, centred on it.

    `entries` and `exits` say where along its top and bottom it takes and gives tensors. None leaves the place open.
    """

    width: float
    height: float
    svg: str
    entries: Mapping[str, float | None]
    exits: Mapping[str, float]


Row = list[tuple[Figure, float]]  # figures with their horizontal places


def lane(name: str) -> Figure:
    """Room for a tensor to pass a row. All its later readers share it, which keeps a DenseNet legible."""
    return Figure(4, 0, "", {name: 0}, {name: 0})


def _ranked(figures: Sequence[Figure], inputs: Sequence[str], outputs: Sequence[str]) -> list[list[Figure]]:
    """Each figure as high as it can be, but for those that read nothing, which sit just above their first reader."""
    made = dict.fromkeys(inputs, -1)
    ranks: dict[Figure, int] = {}
    for figure in figures:
        ranks[figure] = 1 + max((made[name] for name in figure.entries), default=-1)
        made |= dict.fromkeys(figure.exits, ranks[figure])
    depth = max(ranks.values()) + 1
    read: dict[str, list[int]] = {name: [depth] if name in outputs else [] for name in made}
    for figure, rank in ranks.items():
        for name in figure.entries:
            read[name].append(rank)
    rows: list[list[Figure]] = [[] for _ in range(depth)]

    def add_lanes(name: str, below: int) -> None:
        for passed in range(below + 1, max(read[name], default=0)):
            rows[passed].append(lane(name))

    for figure, rank in ranks.items():
        if not figure.entries:
            rank = min((r for name in figure.exits for r in read[name]), default=1) - 1
        rows[rank].append(figure)
        for name in figure.exits:
            add_lanes(name, rank)
    for name in inputs:
        add_lanes(name, -1)
    return [row for row in rows if row]


def _spread(rows: Sequence[Sequence[Figure]]) -> list[Row]:
    """Order and place parallel branches, centred on zero."""
    from grandalf.graphs import Edge, Graph, Vertex
    from grandalf.layouts import SugiyamaLayout

    top = Figure(0, 0, "", {}, {name: 0 for figure in rows[0] for name in figure.entries})
    bottom = Figure(0, 0, "", {name: 0 for figure in rows[-1] for name in figure.exits}, {})
    padded = [[top], *rows, [bottom]]
    vertices = {figure: Vertex() for row in padded for figure in row}
    for figure, vertex in vertices.items():
        vertex.view = SimpleNamespace(w=figure.width, h=1)
    edges = []
    for above, row in pairwise(padded):
        givers = {name: figure for figure in above for name in figure.exits}
        for figure in row:
            # An edge that is not drawn holds a figure without entries in its row.
            for giver in dict.fromkeys(givers[name] for name in figure.entries) or above[-1:]:
                edges.append(Edge(vertices[giver], vertices[figure]))
    layout = SugiyamaLayout(Graph(list(vertices.values()), edges).C[0])
    layout.xspace = SPACE
    layout.init_all(roots=[vertices[top]], inverted_edges=[])
    layout.draw()

    placed: list[Row] = []
    for row in rows:
        placed.append([])
        free = float("-inf")
        for figure in sorted(row, key=lambda figure: vertices[figure].view.xy[0]):
            x = max(vertices[figure].view.xy[0], free + figure.width / 2)  # grandalf can leave neighbours overlapping
            placed[-1].append((figure, x))
            free = x + figure.width / 2 + SPACE
    sides = [x + side * figure.width for row in placed for figure, x in row for side in (-0.5, 0.5)]
    return [[(figure, x - (min(sides) + max(sides)) / 2) for figure, x in row] for row in placed]


def arrange(figures: Sequence[Figure], inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> list[Row]:
    """Lay out figures that are given in execution order. Each stretch of parallel branches is a problem of its own."""
    rows: list[Row] = []
    for single, run in groupby(_ranked(figures, inputs, outputs), key=lambda row: len(row) == 1):
        stretch = list(run)
        rows += [[(row[0], 0.0)] for row in stretch] if single else _spread(stretch)
    return rows
