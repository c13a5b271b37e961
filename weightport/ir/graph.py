"""A network's structure: an ordered list of named nodes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from weightport.errors import ShapeError
from weightport.ir.ops import STATISTICS, Constant, Op
from weightport.ir.shapes import Ints, Shape, expect
from weightport.limits import MAX_RANK, MAX_TENSOR_VALUES, check_limit


@dataclass(frozen=True)
class Scope:
    """One block that a node sits in. Blocks of one `kind` share a class; a plain sequence has the kind ""."""

    name: str
    kind: str


@dataclass(frozen=True)
class Probe:
    """Where a framework's model holds a node's result, so that it can be watched there.

    `layer` is a PyTorch module's dotted path, or the names of a Keras layer and of the models around it, joined by
    "/". `call` counts that layer's earlier calls. `transpose` takes its result to the IR's layout.
    """

    layer: str
    call: int
    transpose: Ints


@dataclass(frozen=True)
class Node:
    """One op and its single result. `tied` names the earlier node whose weights this one uses."""

    name: str
    op: Op
    inputs: tuple[str, ...]
    shape: Shape
    scope: tuple[Scope, ...] = ()
    trainable: bool = True
    tied: str | None = None
    origin: Probe | None = None

    @property
    def label(self) -> str:
        """The name within the innermost block."""
        return self.name.removeprefix("".join(f"{scope.name}." for scope in self.scope))

    def key(self, role: str) -> str:
        """The name of one of this node's weights."""
        return f"{self.tied or self.name}.{role}"


def infer(name: str, op: Op, shapes: Sequence[Shape]) -> Shape:
    """The shape of a node's result, or an error that names the node."""
    try:
        shape = op.infer(*shapes)
        expect(all(n is None or n > 0 for n in shape), f"the result {list(shape)} would be empty")
        tensors = [shape, *op.weights(*shapes).values()]
    except ShapeError as error:
        given = f" (input shape {' and '.join(str(list(shape)) for shape in shapes)})" if shapes else ""
        raise ShapeError(f"{op.name} {name!r}: {error}{given}") from None
    for sizes in tensors:
        check_limit(f"The number of axes of {name!r}", len(sizes), MAX_RANK)
        check_limit(f"The size of a tensor of {name!r}", math.prod(n or 1 for n in sizes), MAX_TENSOR_VALUES)
    return shape


@dataclass(frozen=True)
class Graph:
    """Nodes in execution order. `inputs` and `outputs` name some of them."""

    name: str
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @cached_property
    def _by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    def __getitem__(self, name: str) -> Node:
        return self._by_name[name]

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        """For each node, the nodes that read it, once for each time that they do."""
        readers: dict[str, list[Node]] = {node.name: [] for node in self.nodes}
        for node in self.nodes:
            for name in node.inputs:
                readers[name].append(node)
        return readers

    @cached_property
    def shared(self) -> frozenset[str]:
        """The nodes that use the same weights as some other node."""
        return frozenset(name for node in self.nodes if node.tied for name in (node.name, node.tied))

    def sole_reader(self, name: str) -> Node | None:
        """The node that reads this result, if nothing else does, not even the caller."""
        readers = self.readers[name]
        return readers[0] if len(readers) == 1 and name not in self.outputs else None

    def tensors(self, names: Iterable[str]) -> list[str]:
        """Those of these nodes that are not constants, which emitters spell out wherever they are used."""
        return [name for name in names if not isinstance(self[name].op, Constant)]

    def input_shapes(self, node: Node) -> list[Shape]:
        return [self[name].shape for name in node.inputs]

    def roles(self, node: Node) -> dict[str, Ints]:
        """The shape of each weight that a node uses."""
        return node.op.weights(*self.input_shapes(node))

    @cached_property
    def weight_shapes(self) -> dict[str, Ints]:
        return {node.key(role): shape for node in self.nodes for role, shape in self.roles(node).items()}

    @property
    def statistics(self) -> int:
        """How many batch-norm statistics there are."""
        return sum(math.prod(s) for key, s in self.weight_shapes.items() if key.rpartition(".")[2] in STATISTICS)

    @property
    def parameters(self) -> int:
        """How many weights there are, statistics left out."""
        return sum(map(math.prod, self.weight_shapes.values())) - self.statistics

    def __str__(self) -> str:
        lines = [f"graph {self.name}({', '.join(self.inputs)}):"]
        for node in self.nodes:
            arguments = [*node.inputs, *(f"{key}={value!r}" for key, value in vars(node.op).items())]
            lines.append(f"    {node.name} = {node.op.name}({', '.join(arguments)})  # {list(node.shape)}")
        return "\n".join([*lines, f"    return {', '.join(self.outputs)}"])

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self.nodes)} nodes, {self.parameters:,} parameters>"
