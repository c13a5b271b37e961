"""Verify a model in memory."""

from functools import partial
from typing import Any

from weightport.backends import emitter
from weightport.errors import WeightportError
from weightport.ir.model import Model
from weightport.ir.shapes import invert, permute
from weightport.ir.weights import Array
from weightport.sources.calibration import to_array
from weightport.sources.callables import framework_of
from weightport.verification import opening
from weightport.verification.examination import Plan
from weightport.verification.inputs import Batch
from weightport.verification.report import Report
from weightport.verification.sides import located
from weightport.verification.verifier import Converted, Verifier


def _own_batch(model: Model, inputs: Any) -> Batch:
    graph = model.graph
    if isinstance(inputs, dict):
        raise WeightportError(f"`inputs` is a batch or a list of batches, not a dict. The order is {graph.inputs}.")
    given = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if len(given) != len(graph.inputs):
        raise WeightportError(f"The model has {len(graph.inputs)} inputs, and `inputs` holds {len(given)}.")
    arrays: list[Array] = []
    for x, name, layout in zip(given, graph.inputs, model.layouts[0], strict=True):
        array = to_array(x)
        shape = permute(graph[name].shape, invert(layout))
        if array.ndim != len(shape) or any(n not in (None, size) for n, size in zip(shape, array.shape, strict=True)):
            raise WeightportError(
                f"The input {name!r} takes a batch in the source's layout, {list(shape)}, got {list(array.shape)}."
            )
        arrays.append(array.transpose(layout))
    return Batch("your inputs", tuple(arrays))


def verify_live(
    model: Model, converted: Any, inputs: Any = None, *, float64: bool = False, gradients: bool = False
) -> Report:
    """Compare a Keras model or an `nn.Module` with the source of `model`, in this process and layer by layer.

    `inputs` is a batch in the source's layout, or a list with one for each input.
    """
    target = framework_of(converted)
    if target is None:
        raise WeightportError(f"The converted model is a Keras model or an nn.Module, got {type(converted).__name__}.")
    batches = [] if inputs is None else [_own_batch(model, inputs)]
    emitted = emitter(target).emit(located(model, target) if gradients else model)
    live = Converted(
        f"the {type(converted).__name__} in memory", partial(opening.open_live, converted, None),
        emitted.input_layouts, emitted.output_layouts, emitted.probes,
    )  # fmt: skip
    with Verifier(None, target, None) as verifier:
        return verifier.compare(model, live, Plan(True, float64, gradients, emitted.weights, batches=batches))
