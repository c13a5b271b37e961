"""A live `nn.Module` as a model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from weightport.backends.torch.read import naming, views
from weightport.backends.torch.read.call import Call, Context
from weightport.backends.torch.read.evaluation import leaves
from weightport.backends.torch.read.memory import Faults, Memory
from weightport.backends.torch.read.modules import Visit, kind_of
from weightport.backends.torch.read.steps import Step, Trace
from weightport.backends.torch.read.trace import trace
from weightport.backends.torch.read.values import BATCH, Static, View
from weightport.errors import UnsupportedError, WeightportError
from weightport.ir import ops
from weightport.ir.graph import Probe
from weightport.ir.model import Model, Source
from weightport.ir.shapes import Ints, channels_last, identity, permute
from weightport.ir.tensor import apply, collect, needed


def _results(traced: Trace) -> dict[Step, list[Visit]]:
    """The calls of modules that each step is the result of, innermost first."""
    last = {visit: step for step in traced.steps for visit in step.visits}
    escaping: dict[Visit, set[Step]] = {visit: set() for visit in last}
    readers = [(step.visits, [*step.args, *step.kwargs.values()]) for step in traced.steps]
    for inside, arguments in [*readers, ((), traced.outputs)]:
        for source in leaves(arguments):
            if isinstance(source, Step) and hasattr(source.example, "shape"):
                for visit in set(source.visits).difference(inside):
                    escaping[visit].add(source)
    results: dict[Step, list[Visit]] = {}
    for visit, step in reversed(last.items()):
        if escaping[visit] == {step} and traced.watch.result_rank(visit) == len(step.example.shape):
            results.setdefault(step, []).append(visit)
    return results


def _output_order(x: View) -> Ints:
    """Images come out channels-last, unless the source has already put its channels last."""
    natural, own = views.natural_order(x), views.batch_first(x.rank, x.batch_dim)
    if x.rank not in (4, 5) or x.batch_dim:
        return natural if natural == channels_last(x.rank) else own
    maker = x.tensor
    while isinstance(maker.op, ops.Activation | ops.Elementwise | ops.Softmax | ops.Clip | ops.Dropout):
        maker = max(maker.inputs, key=lambda tensor: len(tensor.shape))
    shaped_as_image = isinstance(maker.op, ops.Reshape | ops.Input)
    return own if natural == own and not shaped_as_image else channels_last(x.rank)


def _refuse(traced: Trace, memory: Memory, moving: Iterable[Step]) -> None:
    """Raise one error for all the refused steps that an output, or the course of a guided trace, depends on."""
    faults: Faults = {}
    for step in traced.steps if traced.guided else ():
        faults |= dict.fromkeys(memory.faults_of(step), "feeds control flow that depends on the values of the input")
    for output in traced.outputs:
        faults |= memory.faults_of(output) if isinstance(output, Step) else {}
    for step in moving:
        if write := memory.was_written(step):
            faults[write] = f"changes {traced.statics[step].name!r}, so the module has a state that each call moves on"
    where = traced.watch.name
    refused = [step for step in traced.steps if step in faults]
    problems = [(step.visits[-1].path if step.visits else where, f"{step.name} {faults[step]}") for step in refused]
    for index, output in enumerate(traced.outputs):
        x = memory.read(output) if isinstance(output, Step) else None
        if not problems and not (isinstance(x, View) and x.shape[x.batch_dim] == BATCH):
            problems.append((where, f"output {index} is not a tensor with one entry for each sample"))
        elif not problems and not output.example.dtype.is_floating_point:
            problems.append((where, f"output {index} is of type {output.example.dtype}, and only floats are supported"))
    if problems or not traced.outputs:
        raise UnsupportedError(list(dict.fromkeys(problems)) or [(where, "forward returns no tensor")])


def _run(traced: Trace, inputs: dict[Step, View], statics: dict[Step, Static]) -> Memory:
    """One call of the module."""
    context = Context(traced.watch, next(iter(inputs.values())))
    memory, results = Memory(context, {**inputs, **statics}), _results(traced)
    for step in traced.steps:
        memory.run(step)
        x = memory.read(step)
        if not isinstance(x, View):
            continue
        if x.batch == BATCH and not memory.faults_of(step):
            context.latest = x
        for visit in results.get(step, ()) if x.is_plain else ():
            if not x.tensor.origin and x.tensor.frame and visit.frame in x.tensor.frame.path():
                x.tensor.origin = Probe(traced.watch.paths[visit.module], visit.index, x.order)
    return memory


def _stays(before: Static, after: Any) -> bool:
    return isinstance(after, Static) and bool(after.value.allclose(before.value, rtol=1e-6, atol=0))


def _read(traced: Trace, shapes: Sequence[Ints], layouts: Sequence[Ints]) -> Model:
    inputs = {
        step: View.of(apply(ops.Input(permute((None, *shape), layout)), name=name), layout, BATCH)
        for (step, name), shape, layout in zip(traced.inputs.items(), shapes, layouts, strict=True)
    }
    memory = _run(traced, inputs, traced.statics)
    saved = (step for step, static in traced.statics.items() if static.weight.origin)
    changed = {step: memory.read(step) for step in saved if memory.was_written(step)}
    if changed and all(isinstance(value, Static) for value in changed.values()):
        # A weight that each call masks or clips is no state if a second call leaves it as the first did.
        memory = _run(traced, inputs, traced.statics | changed)
        changed = {step: value for step, value in changed.items() if not _stays(value, memory.read(step))}
    _refuse(traced, memory, changed)

    context = memory.context
    outside = Call(context, Step("output", (), {}, None), "output")
    outputs = [outside.arranged(x, _output_order(x)) for x in map(memory.read, traced.outputs)]
    tensors = sorted(needed([x.tensor for x in outputs]), key=lambda tensor: tensor.time)
    naming.name_layers(tensors, dict.fromkeys(visit for step in traced.steps for visit in step.visits))
    model = collect(kind_of(traced.watch.root), [x.tensor for x in outputs], [x.tensor for x in inputs.values()])
    return replace(
        model,
        input_layouts=tuple(layouts),
        output_layouts=tuple(x.order for x in outputs),
        notes=naming.notes(tensors, context),
    )


def _transposes(model: Model) -> int:
    return sum(isinstance(node.op, ops.Transpose) for node in model.graph.nodes)


def read_module(module: Any, input_shapes: Sequence[Sequence[int]]) -> Model:
    """What a module computes in eval mode on inputs of these shapes, which are without the batch."""
    shapes = tuple(map(tuple, input_shapes))
    if not shapes or not all(isinstance(size, int) and size > 0 for shape in shapes for size in shape):
        raise WeightportError(
            f"A PyTorch module does not tell the size of its input. Give {type(module).__name__} one in whole numbers, "
            "without batch: `--input-shape 3,224,224`, or `input_shape=(3, 224, 224)` in Python."
        )
    traced = trace(module, shapes)
    layouts = [channels_last(len(shape) + 1) for shape in shapes]
    model = _read(traced, shapes, layouts)
    # A module may take its channels last already. Then reading it that way saves a transpose.
    for index, shape in enumerate(shapes):
        if len(shape) > 1 and _transposes(model):
            other = [*layouts[:index], identity(len(shape) + 1), *layouts[index + 1 :]]
            readers = model.graph.readers[model.graph.inputs[index]]
            if len(shape) == 2 or any(isinstance(node.op, ops.Transpose) for node in readers):
                model = min(model, _read(traced, shapes, other), key=_transposes)
                layouts = list(model.input_layouts)
    return replace(model, source=Source("live", framework="torch", input_shapes=shapes), live=module)
