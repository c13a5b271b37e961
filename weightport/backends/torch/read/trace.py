"""Tracing a module's forward pass in eval mode with `torch.export`."""

import contextlib
import io
import logging
import operator
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from weightport.backends.torch.read.batches import SIZES, with_free_batch
from weightport.backends.torch.read.modules import Watch, is_unbuilt, watching
from weightport.backends.torch.read.steps import Step, Trace
from weightport.backends.torch.read.values import Refusal, Static
from weightport.errors import UnsupportedError, WeightportError
from weightport.ir.shapes import Ints

SPLITS = ("chunk", "split", "split_with_sizes", "tensor_split", "unsafe_chunk", "unsafe_split", "unbind")
# These change no values, and later readers of their tensor are traced to them: each is as good as its plain form.
_RESTRIDES = ("detach_", "squeeze_", "unsqueeze_", "transpose_", "t_", "swapaxes_", "swapdims_")
_ANY_BATCH = 4096  # a module that changes course only beyond this batch size counts as having a free batch


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Export prints partial graphs and tracebacks beside the error that it raises."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


class _NeedsValues(UnsupportedError):
    """The module looked at the values of a tensor."""


def _failure(error: Exception, watch: Watch, shapes: Sequence[Ints]) -> WeightportError:
    where = watch.running[-1] if watch.running else watch.name
    reason = str(error).strip().partition("\n")[0]
    if "DataDependent" in type(error).__name__:
        return _NeedsValues([(where, "its control flow or a size depends on the values of a tensor")])
    given = " and ".join(",".join(map(str, shape)) or "()" for shape in shapes)
    return WeightportError(
        f"Tracing {where!r} on inputs of shape {given} failed with {type(error).__name__}: {reason}\n"
        "Check --input-shape: one for each argument of forward, without batch, channels first, such as 3,224,224. "
        "The module has to take floats, and to work for any batch size."
    )


def _export(module: Any, shapes: Sequence[Ints], watch: Watch, batch: int | None, guided: bool) -> Any:
    """The exported program, or None if the batch was to be free and the module fixed it."""
    import torch
    from torch._functorch import config

    like = next((weight for weight in module.parameters() if weight.is_floating_point()), torch.empty(0))
    try:
        inputs = tuple(like.new_ones((batch or 2, *shape)) for shape in shapes)  # export would fix a batch of 1
        free = torch.export.ShapesCollection()
        for x in inputs:
            free[x] = {0: torch.export.Dim.DYNAMIC}
        with _quiet(), torch.enable_grad(), config.patch(fake_tensor_propagate_real_tensors=guided):
            program = torch.export.export(module, inputs, dynamic_shapes=None if batch else free, strict=False)
    except Exception as error:  # this runs the user's forward, which can raise anything
        if not batch and "specialized" in str(error):
            return None
        raise _failure(error, watch, shapes) from error
    for symbol, bounds in program.range_constraints.items():
        if str(symbol).startswith("s") and bounds.upper < _ANY_BATCH:
            raise UnsupportedError([(watch.name, f"it takes another course for batches above {bounds.upper}")])
    return program


def _piece(split: Step, index: int) -> tuple[Any, tuple[Any, ...]]:
    """One result of a split as a slice, so that each step has one tensor."""
    import torch

    dim = split.arguments["dim"]
    if split.name == "unbind":
        return torch.ops.aten.select.int, (split.args[0], dim, index)
    start = sum(piece.shape[dim] for piece in split.example[:index])
    return torch.ops.aten.slice.Tensor, (split.args[0], dim, start, start + split.example[index].shape[dim])


def _record(trace: Trace, owner: Any, given: Sequence[Any], learns: bool) -> list[Any]:
    """Add a graph's steps and return its outputs. Regions under `no_grad` or a disabled `autocast` are inlined."""
    import torch
    from torch.fx.node import map_arg

    made: dict[Any, Any] = dict(zip((n for n in owner.graph.nodes if n.op == "placeholder"), given, strict=True))
    for node in owner.graph.nodes:
        target, args, kwargs = node.target, map_arg(node.args, made.get), dict(map_arg(node.kwargs, made.get))
        name = getattr(target, "__name__", "")
        if node.op == "get_attr":
            made[node] = getattr(owner, target)
        elif name == "wrap_with_set_grad_enabled":
            made[node] = _record(trace, args[1], args[2:], args[0])
        elif name == "wrap_with_autocast" and not args[2]:
            made[node] = _record(trace, args[4], args[5:], learns)
        elif target is operator.getitem and isinstance(args[0], list):
            made[node] = args[0][args[1]]
        elif node.op == "call_function" and not name.startswith("_assert"):
            if target is operator.getitem and args[0].name in SPLITS:
                target, args = _piece(args[0], args[1])
            if name.partition(".")[0] in _RESTRIDES:
                plain = getattr(torch.ops.aten, name.partition(".")[0][:-1])
                target = plain.int if name.startswith("transpose") else getattr(plain, target._overloadname)
            visits = trace.watch.visits(node.meta.get("nn_module_stack", {}))
            made[node] = Step(target, tuple(args), kwargs, node.meta.get("val"), visits, learns)
            if made[node].name not in SPLITS:
                trace.steps.append(made[node])
    return list(map_arg(owner.graph.output_node().args[0], made.get))


def _static(program: Any, spec: Any, module: Any) -> Static:
    name, kind = spec.target, spec.kind.name
    stored = name in program.state_dict
    value = program.state_dict[name] if stored else program.constants[name]
    trainable = kind == "PARAMETER" and module.get_parameter(name).requires_grad
    details = {"name": name, "key": id(value), "is_parameter": kind == "PARAMETER", "trainable": trainable}
    return Static.of(value.detach(), name if stored else None, **details)


def _trace(module: Any, shapes: Sequence[Ints], batch: int | None, guided: bool) -> Trace | None:
    with watching(module) as watch:
        program = _export(module, shapes, watch, batch, guided)
    if program is None:
        return None
    result, given = Trace(watch, guided), []
    placeholders = (node for node in program.graph.nodes if node.op == "placeholder")
    for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        given.append(Step(spec.kind.name.lower(), (), {}, node.meta.get("val")))
        if spec.kind.name == "USER_INPUT":
            result.inputs[given[-1]] = node.name
        elif spec.kind.name in ("PARAMETER", "BUFFER", "CONSTANT_TENSOR"):
            result.statics[given[-1]] = _static(program, spec, module)
        else:
            raise UnsupportedError([(str(spec.target), "it is an object from outside PyTorch's ops")])
    result.outputs = [x for x in _record(result, program.graph_module, given, True) if x is not None]
    return result


def _for_any_batch(module: Any, shapes: Sequence[Ints], guided: bool) -> Trace:
    if traced := _trace(module, shapes, None, guided):
        return traced
    first, second = (_trace(module, shapes, batch, guided) for batch in SIZES)
    assert first and second
    try:
        return with_free_batch(first, second)
    except Refusal as refusal:
        raise UnsupportedError([(first.watch.name, str(refusal))]) from None


def _check_traceable(module: Any) -> None:
    import torch

    if any(weight.is_meta for weight in module.parameters()):
        raise WeightportError(
            f"{type(module).__name__} is on the meta device, and has no weights. Build it on the CPU."
        )
    problems, inside = [], set()
    for path, layer in module.named_modules():
        where = path or type(module).__name__
        if isinstance(layer, torch.jit.ScriptModule) and layer not in inside:
            problems.append((where, "it is TorchScript; give the Python module that it was made from"))
            inside.update(layer.modules())
        elif is_unbuilt(layer):
            problems.append((where, "it is lazy and has no weights yet; call the module once"))
    if problems:
        raise UnsupportedError(problems)


def trace(module: Any, shapes: Sequence[Ints]) -> Trace:
    """Trace a module on inputs of these shapes, with a free batch. The module is left as it was."""
    _check_traceable(module)
    try:
        return _for_any_batch(module, shapes, guided=False)
    except _NeedsValues as refusal:
        # It may only be checking a constant, as torchvision's `Normalize` does.
        with contextlib.suppress(WeightportError):
            return _for_any_batch(module, shapes, guided=True)
        raise UnsupportedError(refusal.problems) from None
