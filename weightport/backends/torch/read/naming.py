"""The user's names on the nodes, and the notes on what will train differently."""

import math
from collections.abc import Iterable, Sequence

from weightport.backends.torch.read.call import Context
from weightport.backends.torch.read.modules import Visit
from weightport.backends.torch.read.values import Static
from weightport.ir import ops
from weightport.ir.tensor import Frame, Tensor
from weightport.wording import abridged

_HELPERS = (ops.Constant, ops.Parameter, ops.Flatten, ops.Reshape, ops.Transpose, ops.Pad)


def _main(visit: Visit, tensors: Sequence[Tensor]) -> Tensor | None:
    """The node that a module without children comes down to, if it does."""
    layers = [x for x in tensors if x.weights and x.inputs]
    working = [x for x in tensors if not isinstance(x.op, _HELPERS)]
    if len(tensors) == 1 or (len(working) == 1 and (layers or type(visit.module).__module__.startswith("torch.nn."))):
        return (working or tensors)[0]
    return None


def name_layers(tensors: Sequence[Tensor], visits: Iterable[Visit]) -> None:
    """Every module's call was read as a block. Turn those that are one layer into a node with the module's name."""
    members: dict[Frame | None, list[Tensor]] = {}
    for x in tensors:
        members.setdefault(x.frame, []).append(x)
    outer = {frame for inner in members if inner for frame in inner.path()[:-1]}
    for visit in visits:
        own = members.get(visit.frame, [])
        is_leaf = visit.frame not in outer and visit.frame.kind
        if own and is_leaf and (main := _main(visit, own)):
            for x in own:
                x.name = visit.frame.name if x is main else x.name
                x.frame = visit.frame.parent


def _path(x: Tensor) -> str:
    return ".".join([*(frame.name for frame in (x.frame.path() if x.frame else ())), x.name])


def notes(tensors: Sequence[Tensor], context: Context) -> tuple[str, ...]:
    """One note for each way in which training will differ, with the layers that it concerns."""
    live, remarks = set(tensors), list(context.remarks)
    forms: dict[str, dict[object, tuple[Tensor, Static]]] = {}
    for x in tensors:
        learned = context.ties.get(x, [])
        if any(weight.folded for weight in learned):
            remarks.append((x, "has a weight that the source computes from parameters, and trains the result instead"))
        if x.trainable and not all(weight.trainable for weight in learned):
            remarks.append((x, "is frozen in part in the source, and trains as a whole here"))
        for weight in learned:
            if weight.trainable and weight.weight.origin:
                forms.setdefault(weight.name, {})[x.tie] = (x, weight)
    for name, uses in forms.items():
        if sum(math.prod(weight.shape) for _, weight in uses.values()) > context.watch.root.get_parameter(name).numel():
            remarks += [(x, "shares a weight in the source, and trains its own copy here") for x, _ in uses.values()]
    subjects: dict[str, dict[str, None]] = {}
    for x, text in remarks:
        if x in live:
            subjects.setdefault(text, {})[repr(_path(x))] = None
    return tuple(f"{_subject(list(names))} {text}." for text, names in subjects.items())


def _subject(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"Each of {abridged(names)}"
