"""The present value of each traced tensor, with in-place ops seen by every tensor that shares their storage.

Functionalising the exported program would do the same, but it triples the time and turns dropout into a copy.
"""

from dataclasses import dataclass, field
from typing import Any

from weightport.backends.torch.read import rearrange, views
from weightport.backends.torch.read.call import Call, Context
from weightport.backends.torch.read.evaluation import check_known, evaluate, is_in_place, leaves
from weightport.backends.torch.read.steps import Step
from weightport.backends.torch.read.values import Refusal, Static, View, batch_dim, refuse_unless, traced_shape
from weightport.errors import ShapeError
from weightport.ir import ops
from weightport.ir.shapes import channels_last, invert, permute
from weightport.ir.tensor import Tensor

Faults = dict[Step, str]  # the refused steps that a value depends on, with their reasons


def _storage(example: Any) -> int | None:
    return example.untyped_storage()._cdata if hasattr(example, "untyped_storage") else None


def _stand_in(example: Any) -> View | None:
    """A tensor of the right shape for a refused step, so that the steps after it are still checked."""
    try:
        shape = traced_shape(example) if hasattr(example, "shape") else ()
        dim = batch_dim(shape)
    except Refusal:
        return None
    if dim is None or not all(shape):
        return None
    order = channels_last(len(shape)) if dim == 0 else views.batch_first(len(shape), dim)
    sizes = (None, *permute(shape, order)[1:])
    return View.of(Tensor(ops.Input(sizes), (), sizes, "refused"), order, shape[dim])


def _written_back(call: Call, whole: Any, part: Any) -> Any:
    """What `whole` becomes when the view of it that `call` takes is given the values `part`."""
    step = call.step
    if isinstance(whole, Static) and isinstance(part, Static):
        changed = whole.value.cpu().clone()
        step.target(changed, *step.args[1:], **step.kwargs).copy_(part.value)
        return Static.computed(changed, [whole, part])
    refuse_unless(isinstance(whole, View), "puts a batch into a tensor that has none")
    if call.name in rearrange.PERMUTATIONS:
        return views.permuted(part, invert(rearrange.permutation_of(call)))
    if call.name in rearrange.RESHAPES or part.shape == whole.shape:
        return call.reshaped(part, whole.shape)
    arguments = step.arguments
    refuse_unless(call.name in ("slice", "select") and arguments.get("step", 1) == 1, "changes scattered elements")
    dim = arguments["dim"]
    if call.name == "select":
        start, part = arguments["index"] % whole.shape[dim], rearrange.unsqueezed(part, dim)
    else:
        start = slice(arguments["start"], None).indices(whole.shape[dim])[0]
    end = start + part.shape[dim]
    before = [rearrange.sliced(call, whole, dim, None, start)] if start else []
    after = [rearrange.sliced(call, whole, dim, end)] if end < whole.shape[dim] else []
    return rearrange.concatenated(call, [*before, part, *after], dim)


@dataclass
class Memory:
    """Values by step. A value is None where a refusal leaves nothing to go on."""

    context: Context
    values: dict[Step, Any]
    faults: dict[Step, Faults] = field(default_factory=dict)
    _same: dict[Step, Step] = field(default_factory=dict)  # an in-place step is the tensor that it changed
    _parents: dict[Step, Step] = field(default_factory=dict)  # the tensor that each view is taken of
    _roots: dict[Step, Step] = field(default_factory=dict)
    _writes: dict[Step, Step | None] = field(default_factory=dict)  # the last write that each value has seen

    def _is_stale(self, step: Step) -> bool:
        return self._writes.get(step) is not self._writes.get(self._roots.get(step, step))

    def _chain(self, step: Step) -> list[Step]:
        chain = [self._same.get(step, step)]
        while chain[-1] in self._parents:
            chain.append(self._parents[chain[-1]])
        return chain

    def read(self, step: Step) -> Any:
        step = self._same.get(step, step)
        if self._is_stale(step):
            for view in filter(self._is_stale, reversed(self._chain(step))):
                self.values[view], self.faults[view] = self._compute(view)
                self._writes[view] = self._writes.get(self._roots[view])
        return self.values[step]

    def faults_of(self, step: Step) -> Faults:
        self.read(step)
        return self.faults.get(self._same.get(step, step), {})

    def _compute(self, step: Step) -> tuple[Any, Faults]:
        sources = [x for x in leaves([*step.args, *step.kwargs.values()]) if isinstance(x, Step)]
        sources = [] if step.name == "sym_size" else sources
        faults = {at: reason for source in sources for at, reason in self.faults_of(source).items()}
        try:
            if all(self.read(source) is not None for source in sources):
                return evaluate(self.context, step, self.read), faults
            if hasattr(step.target, "_schema") and hasattr(step.example, "shape"):
                check_known(step)
        except (Refusal, ShapeError) as error:
            faults[step] = str(error) if isinstance(error, Refusal) else f"does not fit: {error}"
        return _stand_in(step.example), faults

    def _write(self, step: Step, value: Any, faults: Faults) -> None:
        chain = self._chain(step.args[0])
        self.read(chain[0])
        for view, parent in zip(chain, [*chain[1:], None], strict=True):
            self.values[view], self.faults[view], self._writes[view] = value, faults, step
            if parent is not None:
                faults = self.faults.get(parent, {}) | faults
                try:
                    refuse_unless(value and self.values[parent], "changes a tensor that cannot be converted")
                    value = _written_back(Call(self.context, view, view.name), self.values[parent], value)
                except (Refusal, ShapeError) as error:
                    value, faults = _stand_in(parent.example), faults or {step: str(error)}
        self._same[step] = chain[0]

    def run(self, step: Step) -> None:
        value, faults = self._compute(step)
        first = step.args[0] if step.args and isinstance(step.args[0], Step) else None
        if is_in_place(step) and first:
            self._write(step, value, faults)
            return
        self.values[step], self.faults[step] = value, faults
        if first and _storage(step.example) is not None and _storage(step.example) == _storage(first.example):
            self._parents[step] = parent = self._same.get(first, first)
            self._roots[step] = self._roots.get(parent, parent)
            self._writes[step] = self._writes.get(self._roots[step])

    def was_written(self, step: Step) -> Step | None:
        """The last in-place step that changed a tensor which is no view."""
        return self._writes.get(step)
