"""A free batch for a module that turns its batch size into a Python number, as `x.view(len(x), -1)` does.

Export then fixes the batch size. Two traces at different sizes show which numbers follow it.
"""

from types import SimpleNamespace
from typing import Any

from weightport.backends.torch.read.steps import Step, Trace
from weightport.backends.torch.read.values import BATCH, refuse_unless

SIZES = (3, 5)
_REASON = "it depends on the batch size in more than its shapes"


def _merged(a: Any, b: Any, twins: dict[Step, Step]) -> Any:
    if isinstance(a, Step):
        refuse_unless(twins[a] is b, _REASON)
        return a
    if isinstance(a, list | tuple):
        refuse_unless(isinstance(b, list | tuple) and len(a) == len(b), _REASON)
        return [_merged(x, y, twins) for x, y in zip(a, b, strict=True)]
    if hasattr(a, "untyped_storage"):
        return SimpleNamespace(shape=_merged(a.shape, b.shape, twins), dtype=a.dtype, untyped_storage=a.untyped_storage)
    if a == b:
        return a
    refuse_unless(isinstance(a, int) and a % SIZES[0] == 0 and a * SIZES[1] == b * SIZES[0], _REASON)
    return a // SIZES[0] * BATCH


def with_free_batch(first: Trace, second: Trace) -> Trace:
    """The first of two traces at `SIZES`, with `BATCH` in every size that is in proportion to the batch."""
    ours, theirs = ([*trace.inputs, *trace.statics, *trace.steps] for trace in (first, second))
    refuse_unless([step.target for step in ours] == [step.target for step in theirs], _REASON)
    twins = dict(zip(ours, theirs, strict=True))
    for step, static in first.statics.items():
        refuse_unless(static.weight.origin or static.value.equal(second.statics[twins[step]].value), _REASON)
    for step, twin in twins.items():
        step.args, step.example = (
            tuple(_merged(step.args, twin.args, twins)),
            _merged(step.example, twin.example, twins),
        )
        step.kwargs = {name: _merged(value, twin.kwargs.get(name), twins) for name, value in step.kwargs.items()}
    _merged(first.outputs, second.outputs, twins)
    return first
