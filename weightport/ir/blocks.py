"""A graph as a tree of blocks, for the emitters and for plots."""

from dataclasses import dataclass, field

from weightport.ir.graph import Graph, Node, Scope
from weightport.ir.ops import Input


@dataclass(eq=False)
class Block:
    """A run of nodes. `inputs` name the nodes outside that it reads, and `outputs` its own that are read outside."""

    name: str
    kind: str
    items: list["Block | Node"] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)


def nest(graph: Graph) -> Block:
    """Group nodes by scope. A block that is interrupted, or that shares weights with the outside, is dissolved."""
    nodes = [node for node in graph.nodes if not isinstance(node.op, Input)]
    paths = {node.name: [node.scope[: depth + 1] for depth in range(len(node.scope))] for node in nodes}
    dissolved: set[tuple[Scope, ...]] = set()
    last: dict[tuple[Scope, ...], int] = {}
    for position, node in enumerate(nodes):
        for path in paths[node.name]:
            if last.get(path, position - 1) != position - 1:
                dissolved.add(path)
            last[path] = position
    sharers: dict[str, list[set[tuple[Scope, ...]]]] = {}
    for node in nodes:
        if node.name in graph.shared:
            sharers.setdefault(node.tied or node.name, []).append(set(paths[node.name]))
    for group in sharers.values():
        dissolved |= set.union(*group) - set.intersection(*group)

    root = Block(graph.name, graph.name, [], list(graph.inputs), list(graph.outputs))
    blocks: dict[tuple[Scope, ...], Block] = {}
    homes: dict[str, list[Block]] = {name: [] for name in graph.inputs}
    for node in nodes:
        parent, prefix, home = root, "", []
        for path in paths[node.name]:
            if path in dissolved:
                prefix += f"{path[-1].name}."
                continue
            if path not in blocks:
                blocks[path] = Block(prefix + path[-1].name, path[-1].kind)
                parent.items.append(blocks[path])
            parent, prefix = blocks[path], ""
            home.append(parent)
        parent.items.append(node)
        homes[node.name] = home
    for node in nodes:
        home = homes[node.name]
        for block in home:
            block.inputs += [n for n in dict.fromkeys(node.inputs) if block not in homes[n] and n not in block.inputs]
            if node.name in graph.outputs or any(block not in homes[r.name] for r in graph.readers[node.name]):
                block.outputs.append(node.name)
    return root
