"""The value of one step: computed now if no input affects it, and otherwise by its op's reader."""

import operator
from dataclasses import replace
from typing import Any

from weightport.backends.torch.read import pointwise, pools, products, rearrange, resampling  # noqa: F401 (fill READERS)
from weightport.backends.torch.read.call import READERS, Call, Context
from weightport.backends.torch.read.steps import Step
from weightport.backends.torch.read.values import BATCH, Refusal, Static, View, refuse_unless

# These say where and how a tensor is stored, or which kernel computes it.
_IRRELEVANT = {
    "cudnn_enable",
    "cudnn_enabled",
    "device",
    "implicit",
    "layout",
    "memory_format",
    "non_blocking",
    "pin_memory",
}
_MOVES = {*rearrange.RESHAPES, *rearrange.PERMUTATIONS, "slice", "select", "narrow", "flip"}
_COPIES = {"alias", "clone", "contiguous", "lift_fresh_copy", "to", "_to_copy", "type_as"}
_INDICES = "uses the indices of maxima"
_PREDICATES = {*pointwise.COMPARISONS, "eq", "ne"}
_RECURRENT = ("lstm", "gru", "rnn_")


def leaves(argument: Any) -> list[Any]:
    return [x for item in argument for x in leaves(item)] if isinstance(argument, list | tuple) else [argument]


def substituted(argument: Any, function: Any) -> Any:
    return (
        [substituted(item, function) for item in argument] if isinstance(argument, list | tuple) else function(argument)
    )


def is_in_place(step: Step) -> bool:
    schema = getattr(step.target, "_schema", None)
    first = schema.arguments[0].alias_info if schema and schema.arguments else None
    return bool(first and first.is_write)


def op_name(step: Step) -> str:
    return step.name.removesuffix("_") if is_in_place(step) else step.name


def check_known(step: Step) -> None:
    if op_name(step) not in READERS:
        recurrent = step.name.startswith(_RECURRENT)
        raise Refusal("is a recurrent layer, and those are not supported" if recurrent else "is not supported")


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, int):
        return value != 0 and value % BATCH == 0
    return type(value).__name__ in ("SymInt", "SymFloat", "SymBool")


def _run(step: Step, arguments: dict[str, Any]) -> Any:
    """Call the op itself, on the CPU, leaving the module's own tensors untouched."""
    given = {
        name: substituted(x, lambda v: v.value.cpu() if isinstance(v, Static) else v) for name, x in arguments.items()
    }
    given |= {"device": "cpu"} if given.get("device") else {}
    declared = step.target._schema.arguments
    args = [given[argument.name] for argument in declared if not argument.kwarg_only]
    if is_in_place(step):
        args[0] = args[0].clone()
    return step.target(*args, **{argument.name: given[argument.name] for argument in declared if argument.kwarg_only})


def _fold(step: Step, arguments: dict[str, Any], statics: list[Static]) -> Any:
    import torch

    name, first = op_name(step), next(iter(arguments))
    random = torch.Tag.nondeterministic_seeded in step.target.tags
    refuse_unless(not random or arguments.get("train") is False or arguments.get("dropout_p") == 0, "is random")
    result = _run(step, arguments)
    if name in _COPIES and result.is_floating_point() and statics[0].value.is_floating_point():
        return replace(statics[0], value=result)
    if name == "detach":
        return replace(statics[0], trainable=False, folded=frozenset())
    if name in _MOVES and len(statics) == 1:
        label = (name, repr(list(arguments.values())[1:]))
        return statics[0].moved(lambda tensor: _run(step, arguments | {first: Static.of(tensor)}), label)
    # Ops such as `ones_like` and `new_zeros` take a parameter for its shape or type alone.
    learns = step.learns and not name.endswith("_like") and not name.startswith("new_")
    sources = statics if learns else []
    return substituted(result, lambda x: Static.computed(x, sources) if isinstance(x, torch.Tensor) else x)


def _python(step: Step, args: list[Any]) -> Any:
    """Arithmetic on sizes, and picking one of an op's results."""
    if step.target is operator.getitem:
        results = args[0] if isinstance(args[0], list) else args[:1]
        refuse_unless(args[1] < len(results), _INDICES)
        return results[args[1]]
    refuse_unless(_is_symbolic(step.example) or isinstance(step.example, int | float), "is not supported")
    return step.target(*args) if all(isinstance(x, int | float) for x in args) else step.example


def _settled(value: Any) -> Any:
    """A size that is written in terms of the batch size but does not depend on it, as a number."""
    return int(value) if type(value).__name__ == "SymInt" and value.node.expr.is_number else value


def _check_precision(context: Context, step: Step, read: Any) -> None:
    """Every tensor becomes float32, so no op may round to a coarser type, whether it is a cast or not."""
    target = getattr(step.example, "dtype", None)
    if target is None or str(target) in ("torch.float32", "torch.float64") or op_name(step) in _PREDICATES:
        return
    own = {weight.dtype for weight in context.watch.root.parameters()}
    values = step.args[1:2] if op_name(step) == "copy" else step.args[:1]
    for source in leaves([] if READERS[op_name(step)].group == "Filled tensors" else values):
        if isinstance(source, Step) and isinstance(read(source), View):
            given = source.example.dtype
            refuse_unless(target in (given, *own) or str(given) == "torch.bool", f"rounds to {target}")


def evaluate(context: Context, step: Step, read: Any) -> Any:
    """A step's value, or a `Refusal`. `read` gives the present value of an earlier step."""

    def resolved(argument: Any) -> Any:
        return substituted(argument, lambda x: _settled(read(x) if isinstance(x, Step) else x))

    if step.name in ("sym_size", "sym_numel"):
        return step.example
    if not hasattr(step.target, "_schema"):
        return _python(step, resolved(step.args))
    arguments = {name: resolved(argument) for name, argument in step.arguments.items()}
    given = leaves(list(arguments.values()))
    refuse_unless(step.name == "max_unpool2d" or not any(isinstance(x, pools.Winners) for x in given), _INDICES)
    symbolic = any(map(_is_symbolic, given))
    if not symbolic and not any(isinstance(x, View) for x in given):
        return _fold(step, arguments, [x for x in given if isinstance(x, Static)])

    check_known(step)
    call = Call(context, step, op_name(step))
    reader = READERS[call.name]
    refuse_unless(reader.sized or not symbolic, "depends on the batch size")
    _check_precision(context, step, read)
    first, *declared = step.target._schema.arguments
    for argument in declared:
        accounted = argument.name in reader.takes or argument.name in _IRRELEVANT
        value = arguments[argument.name]
        if not accounted and value != argument.default_value:
            raise Refusal(f"has {argument.name}={'a tensor' if isinstance(value, View | Static) else repr(value):.40}")
    taken = {argument.name: arguments[argument.name] for argument in declared if argument.name in reader.takes}
    result = reader.handler(call, arguments[first.name], **taken)
    shape = leaves(result)[0].shape
    refuse_unless(shape == call.shape, "gives a shape that cannot be reproduced")
    return result
