"""The class that is to take the weights: built for the source's input and classes, and read like any source."""

import inspect
from dataclasses import dataclass
from typing import Any

from weightport.backends import read_live
from weightport.errors import WeightportError, require
from weightport.ir import ops
from weightport.ir.graph import Graph
from weightport.ir.model import Framework, Model
from weightport.ir.shapes import Ints, channels_first, invert, known, permute
from weightport.sources import callables


@dataclass(frozen=True)
class Target:
    """`location(**arguments)` returned `live`, which was read as `model`. If `unbuilt`, it came without weights."""

    location: str
    arguments: dict[str, Any]
    live: Any
    model: Model
    unbuilt: bool

    @property
    def layouts(self) -> tuple[tuple[Ints, ...], tuple[Ints, ...]]:
        """The transpositions from the IR's layout to the target's, for its inputs and for its outputs."""
        inputs, outputs = self.model.layouts
        return tuple(map(invert, inputs)), tuple(map(invert, outputs))


def _arguments(model: Model, location: str, function: Any) -> dict[str, Any]:
    graph = model.graph
    output = graph[graph.outputs[0]]
    try:
        accepted = inspect.signature(function).parameters
    except (TypeError, ValueError):  # `callables.call` says what is wrong with it
        return {}
    arguments: dict[str, Any] = {key: output.shape[-1] for key in ("classes", "num_classes") if key in accepted}
    if location.startswith("keras.applications"):
        if len(output.shape) == 4:
            arguments = {"include_top": False}
        elif isinstance(output.op, ops.Reduce):
            arguments = {"include_top": False, "pooling": "max" if output.op.kind == "max" else "avg"}
        arguments = {"weights": None, "input_shape": graph[graph.inputs[0]].shape[1:], **arguments}
    elif location.startswith("torchvision.models"):
        arguments = {key: None for key in ("weights", "weights_backbone") if key in accepted}
        arguments["num_classes"] = output.shape[-1]
    return arguments | model.source.stock_arguments if location == model.source.stock else arguments


def _read(live: Any, framework: Framework, source: Graph, location: str) -> Model:
    shapes = [source[name].shape for name in source.inputs]
    fixed = all(None not in shape[1:] for shape in shapes)
    if framework == "keras":
        declared = getattr(live, "inputs", None)  # a subclassed model has none
        free = not declared or any(None in x.shape[1:] for x in declared)
        return read_live(live, framework, tuple(known(shape[1:]) for shape in shapes) if fixed and free else ())
    if not fixed:
        raise WeightportError(f"{location} is compared with the source at one input size. Give it with --input-shape.")
    from weightport.backends.torch.read.modules import build_lazy

    given = tuple(known(permute(shape, channels_first(len(shape)))[1:]) for shape in shapes)
    callables.call(lambda: build_lazy(live, given), {}, f"{location} on the source's input shape")
    return read_live(live, framework, given)


def open_target(model: Model, location: str, framework: Framework) -> Target:
    require(framework, f"--into {location}")
    function = callables.resolve(location)
    arguments = _arguments(model, location, function)
    live = callables.call(function, arguments, location)
    found = callables.framework_of(live)
    if found != framework:
        remedy = f"Use --to {found}." if found else "Name a callable that returns a Keras model or an nn.Module."
        raise WeightportError(
            f"--into {location} gives a {type(live).__name__}, which is no {framework} model. {remedy}"
        )
    unbuilt = framework == "keras" and not live.built
    try:
        read = _read(live, framework, model.graph, location)
        return Target(callables.absolute(location), arguments, live, read, unbuilt)
    except WeightportError as error:
        raise WeightportError(f"Cannot read the target {location}: {error}") from None
