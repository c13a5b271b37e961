"""A graph as Keras calls, in a function for each kind of block."""

from dataclasses import dataclass, field, replace

from weightport.backends.keras.emit import layers, tensors, windows
from weightport.backends.keras.emit.writer import Job, Lowering, Operation, Step, Value, Writer, stem
from weightport.backends.keras.order import call_order, snake_case
from weightport.backends.source.syntax import Literal, Routine, Statement, Use, Var, call, identifier, listed, word
from weightport.errors import ShapeError, UnsupportedError
from weightport.ir import ops
from weightport.ir.blocks import Block, nest
from weightport.ir.graph import Graph, Node, Probe
from weightport.ir.shapes import identity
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


@dataclass
class Program:
    """A functional model. `operations` are in the order that Keras gives them."""

    name: str
    routine: Routine
    inputs: list[Step] = field(default_factory=list)
    outputs: list[Step] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    probes: dict[str, Probe] = field(default_factory=dict)
    problems: list[tuple[str, str]] = field(default_factory=list)


def _write_node(w: Writer, node: Node, prefix: str, values: dict[str, Value], program: Program) -> None:
    job = w.job
    w.node, w.label = node, node.name.removeprefix(prefix)
    w.weights = {role: job.stored[node.key(role)] for role in job.graph.roles(node)}
    inputs = [values.get(name) or w.apply(job.graph[name].op) for name in node.inputs]
    try:
        result = values[node.name] = w.apply(node.op, *inputs)
    except ShapeError as error:
        program.problems.append((node.name, f"in Keras, this {node.op.name} {error}"))
        values[node.name] = replace(w.anchor, shape=node.shape)
        return
    reader = job.graph.sole_reader(node.name)
    hidden = node.name in job.moved or (reader is not None and reader.name in job.fused)
    if (
        result.step
        and result.step.operation.is_layer
        and not hidden
        and (result not in inputs or node.name in job.fused)
    ):
        program.probes[node.name] = Probe(result.step.operation.name, result.step.number, identity(len(node.shape)))


def _write_items(w: Writer, block: Block, path: str, prefix: str, values: dict[str, Value], program: Program) -> None:
    """`path` leads to this block, and `prefix` to the one whose function is being written."""
    for item in block.items:
        if isinstance(item, Node):
            _write_node(w, item, prefix, values, program)
            continue
        inner = f"{path}{item.name}."
        given, taken = w.job.graph.tensors(item.inputs), w.job.graph.tensors(item.outputs)
        anchors = [name for name in given if values[name].shape]
        if not (item.kind and anchors and taken):
            _write_items(w, item, inner, prefix, values, program)
            continue
        label = inner.removeprefix(prefix)
        name = w.prefix + (word(label) or "block")
        child = Writer(w.job, identifier(item.kind, "block"), f"{name}_")
        child.routine.inputs = [Var("x") for _ in given]
        own = {n: replace(values[n], expression=x) for n, x in zip(given, child.routine.inputs, strict=True)}
        child.anchor = own[anchors[0]]
        _write_items(child, item, inner, inner, own, program)
        child.routine.outputs = [own[n].expression for n in taken]
        results = tuple(Var(label if label[:1].isalpha() else "y") for _ in taken)
        use = Use(child.routine, tuple(values[n].expression for n in given), (w.naming(name),))
        w.routine.body.append(Statement(results, use, word(label)))
        w.routine.children.append(child.routine)
        values.update({n: replace(own[n], expression=x) for n, x in zip(taken, results, strict=True)})


def _write_input(w: Writer, node: Node) -> Value:
    name = w.job.names.claim(word(node.name) or "input")
    variable = Var("inputs" if len(w.job.graph.inputs) == 1 else name, fixed=True)
    w.routine.body.append(Statement((variable,), call("keras.Input", Literal(node.shape[1:]), w.naming(name))))
    step = Step(Operation("keras.layers", "InputLayer", name, {"batch_shape": node.shape}), (), {}, variable)
    return Value(variable, node.shape, step)


def write(graph: Graph, stored: dict[str, Weight]) -> Program:
    """Keras names ops by itself, `add`, `add_1` and so on, and refuses a model where a layer has such a name too."""
    program = _write(Job(graph, dict(stored), LOWERINGS))
    automatic = frozenset(snake_case(operation.kind) for operation in program.operations if not operation.is_layer)
    if any(operation.is_layer and stem(operation.name) in automatic for operation in program.operations):
        return _write(Job(graph, dict(stored), LOWERINGS, reserved=automatic))
    return program


def _write(job: Job) -> Program:
    graph, w = job.graph, Writer(job, "build", "")
    program = Program(word(graph.name) or "network", w.routine)
    values = {name: _write_input(w, graph[name]) for name in graph.inputs}
    inputs = list(values.values())
    w.anchor = inputs[0]
    _write_items(w, nest(graph), "", "", values, program)
    if program.problems:
        raise UnsupportedError(program.problems)
    outputs = [w.tensor(values.get(name) or w.apply(graph[name].op)) for name in graph.outputs]
    ends = (xs[0].expression if len(xs) == 1 else listed([x.expression for x in xs]) for xs in (inputs, outputs))
    w.routine.outputs = [call("keras.Model", *ends, w.naming(program.name))]
    program.inputs, program.outputs = ([x.step for x in xs if x.step] for xs in (inputs, outputs))
    ordered = call_order(program.outputs, lambda step: step.parents, lambda step: step.operation)
    program.operations = list(dict.fromkeys(step.operation for step in [*ordered, *program.inputs]))
    return program
