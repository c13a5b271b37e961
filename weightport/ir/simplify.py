"""One spelling for what the frameworks spell differently, so that equal networks have equal graphs.

The result computes the same function in inference, at the graph's input size. Each node that remains keeps its name,
its weights and its value. A node that is added has a new name and no origin.
"""

from collections.abc import Mapping
from dataclasses import replace

from weightport.ir import ops
from weightport.ir.graph import Graph, Node
from weightport.ir.shapes import Pads, explicit, identity, known

Nodes = Mapping[str, Node]
_SLIDING = ops.Conv | ops.MaxPool | ops.AvgPool
_NEVER_NEGATIVE = ("relu", "relu6", "sigmoid", "hard_sigmoid", "softplus", "abs", "square", "exp")
_MOST_PARTS = 1024  # of a concatenation; nested ones could otherwise double at each step


def _does_nothing(node: Node, x: Node) -> bool:
    match node.op:
        case ops.Dropout() | ops.Activation(function="identity"):
            return True
        case ops.AdaptivePool() | ops.Reshape() | ops.Flatten():
            return node.shape == x.shape and None not in x.shape[1:]
        case ops.MaxPool() | ops.AvgPool():
            unpadded = node.op.padding == "same" or not any(map(any, node.op.padding))
            return set(node.op.window + node.op.stride) == {1} and unpadded
        case ops.Transpose():
            return node.op.permutation == identity(len(x.shape))
        case ops.Pad():
            return not any(map(any, node.op.pads))
    return False


def _is_never_negative(x: Node, nodes: Nodes) -> bool:
    while isinstance(x.op, ops.MaxPool | ops.AvgPool):
        x = nodes[x.inputs[0]]
    return isinstance(x.op, ops.Activation) and x.op.function in _NEVER_NEGATIVE


def _with_padding_layer(node: Node, nodes: Nodes) -> Node:
    """Let a convolution or pool do the padding of the layer before it."""
    op, x = node.op, nodes[node.inputs[0]]
    if not (isinstance(op, _SLIDING) and isinstance(x.op, ops.Pad) and x.op.mode == "constant"):
        return node
    if op.padding == "same" or any(x.op.pads[0] + x.op.pads[-1]):
        return node
    pads = tuple((a + c, b + d) for (a, b), (c, d) in zip(x.op.pads[1:-1], op.padding, strict=True))
    if isinstance(op, ops.MaxPool):
        # Zeros never win after a ReLU, provided that each window has a real pixel.
        harmless = x.op.value == 0 and _is_never_negative(nodes[x.inputs[0]], nodes)
        fits = (harmless or x.op.value < -1e38) and all(max(pair) < k for pair, k in zip(pads, op.window, strict=True))
    elif isinstance(op, ops.AvgPool):
        fits = x.op.value == 0 and (op.count_padding or not any(map(any, op.padding)))
        op = replace(op, count_padding=True)
    else:
        fits = x.op.value == 0
    return replace(node, op=replace(op, padding=pads), inputs=x.inputs) if fits else node


def _with_padding_in_pixels(node: Node, nodes: Nodes) -> Node:
    """State the padding that some window reaches, and no more."""
    op, sizes = node.op, nodes[node.inputs[0]].shape[1:-1]
    if not isinstance(op, _SLIDING):
        return node
    window = op.span if isinstance(op, ops.Conv) else op.window
    pads = explicit(op.padding, sizes, window, op.stride)
    if pads is None:
        return node
    reached: Pads = tuple(
        (before, after if n is None or count is None else max((count - 1) * s + k - n - before, 0))
        for (before, after), n, count, k, s in zip(pads, sizes, node.shape[1:-1], window, op.stride, strict=True)
    )
    if isinstance(op, ops.AvgPool) and not any(map(any, reached)):
        op = replace(op, count_padding=False)
    return replace(node, op=replace(op, padding=reached))


def _is_global_pool(x: Node, nodes: Nodes) -> bool:
    return isinstance(x.op, ops.Reduce) and x.op.axes == identity(len(nodes[x.inputs[0]].shape))[1:-1]


def _with_plainest_op(node: Node, nodes: Nodes) -> Node:
    op, x = node.op, nodes[node.inputs[0]]
    sizes, space = x.shape[1:-1], identity(len(x.shape))[1:-1]
    match op:
        case ops.Clip(low=0, high=None | 6):
            op = ops.Activation("relu6" if op.high else "relu")
        case ops.AdaptivePool() if set(op.size) == {1}:
            op = ops.Reduce(op.kind, space, True)
        case ops.AdaptivePool() if all(n and n % size == 0 for n, size in zip(sizes, op.size, strict=True)):
            window = tuple(n // size for n, size in zip(known(sizes), op.size, strict=True))
            pool = window, window, ((0, 0),) * len(window)
            op = ops.MaxPool(*pool) if op.kind == "max" else ops.AvgPool(*pool, False)
        case ops.MaxPool() | ops.AvgPool() if op.window == sizes and op.padding == ((0, 0),) * len(sizes):
            op = ops.Reduce("max" if isinstance(op, ops.MaxPool) else "mean", space, True)
        case ops.Reshape() | ops.Flatten() | ops.Index() if isinstance(x.op, ops.Reduce) and _is_global_pool(x, nodes):
            other = replace(x.op, keepdims=not x.op.keepdims)
            whole = not isinstance(op, ops.Index) or set(op.key) <= {ops.WHOLE, None, 0}
            if whole and other.output(nodes[x.inputs[0]].shape) == node.shape:
                return replace(node, op=other, inputs=x.inputs)
    if isinstance(op, ops.Index) and set(op.key) <= {ops.WHOLE, None} and op.key[0] and None not in node.shape[1:]:
        op = ops.Reshape(node.shape)  # it only adds axes
    if isinstance(op, ops.Index):
        op = ops.Index(tuple((None, *k[1:]) if isinstance(k, tuple) and k[0] == 0 else k for k in op.key))
    if isinstance(op, ops.Reshape) and len(op.shape) == 2 and op.shape[0] is None:
        op = ops.Flatten(identity(len(x.shape))[1:])
    if isinstance(op, ops.Flatten) and isinstance(x.op, ops.Transpose) and x.op.permutation[0] == 0:
        return replace(node, op=ops.Flatten(tuple(x.op.permutation[axis] for axis in op.order)), inputs=x.inputs)
    if isinstance(op, ops.Reshape) and None not in node.shape[1:]:
        op = ops.Reshape(node.shape)
    return replace(node, op=op)


def _with_relu_first(node: Node, nodes: Nodes) -> list[Node]:
    """The largest of some ReLUs is the ReLU of the largest. This gives the pool the name and the value of the ReLU."""
    pool = nodes[node.inputs[0]]
    takes_largest = isinstance(pool.op, ops.MaxPool) or (isinstance(pool.op, ops.Reduce) and pool.op.kind == "max")
    if node.op != ops.Activation("relu") or not takes_largest or f"{node.name} before its pool" in nodes:
        return [node]
    x = nodes[pool.inputs[0]]
    early = replace(node, name=f"{node.name} before its pool", inputs=(x.name,), shape=x.shape, origin=None)
    return [early, replace(node, op=pool.op, inputs=(early.name,))]


def _with_parts(node: Node, nodes: Nodes) -> Node:
    """List the parts of nested concatenations: one dense block adds to what it has, and another joins all anew."""
    parts = tuple(part for x in node.inputs for part in (nodes[x].inputs if nodes[x].op == node.op else (x,)))
    return replace(node, inputs=parts) if len(parts) <= _MOST_PARTS else node


def needed(graph: Graph) -> Graph:
    """The graph without the nodes that no output depends on."""
    names = {*graph.inputs, *graph.outputs}
    for node in reversed(graph.nodes):
        if node.name in names:
            names.update(node.inputs)
    return replace(graph, nodes=tuple(node for node in graph.nodes if node.name in names))


def simplify(graph: Graph) -> tuple[Graph, list[Node]]:
    """The simplified graph, and the nodes that were left out because they do nothing in inference."""
    nodes: dict[str, Node] = {}
    alias: dict[str, str] = {}
    for node in graph.nodes:
        node = replace(node, inputs=tuple(alias.get(name, name) for name in node.inputs))
        if isinstance(node.op, ops.Concatenate):
            node = _with_parts(node, nodes)
        elif len(node.inputs) == 1:
            if _does_nothing(node, nodes[node.inputs[0]]):
                alias[node.name] = node.inputs[0]
                continue
            for rule in (_with_padding_in_pixels, _with_padding_layer, _with_padding_in_pixels, _with_plainest_op):
                node = rule(node, nodes)
            *earlier, node = _with_relu_first(node, nodes)
            nodes.update((other.name, other) for other in earlier)
        nodes[node.name] = node
    outputs = tuple(alias.get(name, name) for name in graph.outputs)
    return needed(Graph(graph.name, tuple(nodes.values()), graph.inputs, outputs)), [graph[name] for name in alias]
