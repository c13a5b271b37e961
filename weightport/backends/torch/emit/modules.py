"""A graph as a tree of `nn.Module`s."""

from dataclasses import dataclass, replace

from weightport.backends.source.syntax import (
    Call,
    Expression,
    Keyword,
    Routine,
    Statement,
    Use,
    Var,
    call,
    class_name,
    text,
)
from weightport.backends.torch.emit import layers, tensors, windows
from weightport.backends.torch.emit.writer import Job, Lowering, Member, Value, Writer
from weightport.ir import ops
from weightport.ir.blocks import Block, nest
from weightport.ir.graph import Graph, Node, Probe
from weightport.ir.shapes import Ints, channels_first, identity, invert
from weightport.ir.weights import Weight

LOWERINGS: dict[type[ops.Op], Lowering] = {
    ops.Parameter: layers.parameter,
    ops.Conv: windows.conv,
    ops.ConvTranspose: windows.conv_transpose,
    ops.Dense: layers.dense,
    ops.MaxPool: windows.pool,
    ops.AvgPool: windows.pool,
    ops.AdaptivePool: windows.adaptive_pool,
    ops.Reduce: tensors.reduce,
    ops.BatchNorm: layers.batch_norm,
    ops.LayerNorm: layers.layer_norm,
    ops.GroupNorm: layers.group_norm,
    ops.Activation: layers.activation,
    ops.Clip: layers.clip,
    ops.PRelu: layers.prelu,
    ops.Softmax: layers.softmax,
    ops.Rescale: layers.rescale,
    ops.Elementwise: tensors.elementwise,
    ops.Einsum: tensors.einsum,
    ops.Concatenate: tensors.concatenate,
    ops.Flatten: tensors.flatten,
    ops.Reshape: tensors.reshape,
    ops.Transpose: tensors.transpose,
    ops.Index: tensors.index,
    ops.Take: tensors.take,
    ops.Pad: windows.pad,
    ops.Resize: windows.resize,
    ops.DepthToSpace: windows.depth_to_space,
    ops.Dropout: layers.dropout,
}


@dataclass(frozen=True)
class Tree:
    """The outermost module, with its weights under their state-dict keys."""

    routine: Routine
    weights: dict[str, Weight]
    probes: dict[str, Probe]
    output_layouts: tuple[Ints, ...]


def _contents(members: list[Member], names: list[str]) -> tuple[dict[str, Weight], dict[str, Probe]]:
    named = list(zip(names, members, strict=True))
    weights = {name + key: weight for name, member in named for key, weight in member.weights.items()}
    probes = {node: replace(p, layer=name + p.layer) for name, member in named for node, p in member.probes.items()}
    return weights, probes


def _is_sequence(w: Writer) -> bool:
    routine = w.routine
    if len(routine.inputs) != 1 or not 0 < len(w.members) == len(routine.setup) == len(routine.body):
        return False
    flow: list[Expression] = [routine.inputs[0], *(statement.targets[0] for statement in routine.body)]
    calls = [Call(f"self.{member.name}", (x,)) for member, x in zip(w.members, flow, strict=False)]
    return [statement.value for statement in routine.body] == calls and routine.outputs == flow[-1:]


def _adopt(parent: Writer, block: Block, child: Writer) -> Member:
    """Make a finished module an attribute of its parent: as an `nn.Sequential` if it is one, or as a class."""
    routine, names = child.routine, [member.name for member in child.members]
    modules = [member.expression for member in child.members]
    numbered = any(member.label.isdigit() for member in child.members)
    sequence = (numbered or not block.kind) and _is_sequence(child)
    if sequence and numbered:
        names = list(map(str, range(len(names))))
    elif sequence:
        modules = [call("OrderedDict", *map(Keyword, names, modules))]
    expression: Expression
    if sequence and not block.kind:
        expression = call("nn.Sequential", *modules)
        parent.routine.children += routine.children
    else:
        if sequence:
            routine.setup, routine.body, routine.outputs = [Statement((), call("super().__init__", *modules))], [], []
        expression = Use(routine)
        parent.routine.children.append(routine)
    parent.label = block.name
    member = parent.member(expression, "block")
    member.weights, member.probes = _contents(child.members, [f".{name}" for name in names])
    return member


def _write_node(w: Writer, node: Node, prefix: str, values: dict[str, Value]) -> None:
    w.node, w.label = node, node.name.removeprefix(prefix)
    inputs = [values.get(name) or w.apply(w.job.graph[name].op) for name in node.inputs]
    before = len(w.routine.body)
    result = values[node.name] = w.apply(node.op, *inputs)
    if len(w.routine.body) > before and result.expression in w.makers and node.name not in w.job.moved:
        member, number = w.makers[result.expression]
        member.probes[node.name] = Probe("", number, invert(result.layout))


def _write_block(w: Writer, block: Block, prefix: str, values: dict[str, Value]) -> None:
    given, taken = w.job.graph.tensors(block.inputs), w.job.graph.tensors(block.outputs)
    if not taken:
        return
    child = Writer(w.job, class_name(block.kind or block.name.rstrip("0123456789_"), "Block"))
    child.routine.inputs = [Var("x") for _ in given]
    inner = {name: replace(values[name], expression=x) for name, x in zip(given, child.routine.inputs, strict=True)}
    _write_items(child, block, f"{prefix}{block.name}.", inner)
    child.routine.outputs = [inner[name].expression for name in taken]
    member = _adopt(w, block, child)
    results = tuple(Var(block.name if block.name[:1].isalpha() else "y") for _ in taken)
    step = Call(f"self.{member.name}", tuple(values[name].expression for name in given))
    w.routine.body.append(Statement(results, step, block.name))
    values.update({name: replace(inner[name], expression=x) for name, x in zip(taken, results, strict=True)})


def _write_items(w: Writer, block: Block, prefix: str, values: dict[str, Value]) -> None:
    for item in block.items:
        if isinstance(item, Block):
            _write_block(w, item, prefix, values)
        else:
            _write_node(w, item, prefix, values)


def _output_layout(x: Value) -> Ints:
    """Images and volumes are channels-first. Three axes may be a signal, which is too, or a list of vectors."""
    native = channels_first(len(x.shape))
    return native if x.layout == native or (len(x.shape) in (4, 5) and x.shape[0] is None) else identity(len(x.shape))


def write(graph: Graph, stored: dict[str, Weight], name: str, channels_last_memory: bool) -> Tree:
    w = Writer(Job(graph, stored, LOWERINGS), name)
    w.routine.inputs = [Var(name) for name in graph.inputs]
    values = {}
    for node, x in zip((graph[name] for name in graph.inputs), w.routine.inputs, strict=True):
        w.node, w.label = node, node.name
        if channels_last_memory and len(node.shape) == 4:
            x = w.step(call(text("{}.contiguous", x), "memory_format=torch.channels_last"))
        values[node.name] = Value(x, node.shape, channels_first(len(node.shape)))
    _write_items(w, nest(graph), "", values)
    results = [values.get(name) or w.apply(graph[name].op) for name in graph.outputs]
    layouts = tuple(map(_output_layout, results))
    w.routine.outputs = [w.arranged(x, layout) for x, layout in zip(results, layouts, strict=True)]
    return Tree(w.routine, *_contents(w.members, [member.name for member in w.members]), layouts)
