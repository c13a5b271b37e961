"""Code as the source: a callable, a graph, or a live model of either framework."""

import inspect
import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from weightport.backends import read_live
from weightport.backends.variables import variables
from weightport.errors import MisfitError, WeightportError
from weightport.ir import Graph, Tensor, network
from weightport.ir.model import Framework, Model
from weightport.sources import callables
from weightport.sources.request import Request
from weightport.sources.settings import defaults


def load_code(source: Any, request: Request) -> Model:
    location = callables.absolute(source) if isinstance(source, str) else ""
    if location:
        _check_recordable(request.settings)
        source = callables.resolve(location)
        if isinstance(source, Graph):
            return _spec(source, location, request)
    elif isinstance(source, Graph | Tensor):
        return _spec(network(source) if isinstance(source, Tensor) else source, location, request)
    elif framework := callables.framework_of(source):
        request.refuse("a model in memory, which is read as it is", "weights", "settings")
        return _live(source, framework, location, request)
    elif not callable(source):
        raise WeightportError(
            "A source is a name, a path, a graph, a Keras model, an nn.Module or a function that returns one, "
            f"got {type(source).__name__}."
        )
    name = location or getattr(source, "__name__", "the function")
    # `input_size` is a shorthand that any spec with an `input_shape` understands.
    shorthand = {"input_size"} & request.settings.keys() if _takes_shape_alone(source) else set()
    made = callables.call(source, {key: value for key, value in request.settings.items() if key not in shorthand}, name)
    if isinstance(made, Graph):
        return _spec(source, location, request)
    if shorthand:
        raise WeightportError(f"{name} has no argument input_size. Set its input_shape.")
    if framework := callables.framework_of(made):
        return _live(made, framework, location, request)
    remedy = "End it with network(...)" if isinstance(made, Tensor) else "Name another callable"
    raise WeightportError(
        f"{name} returns {type(made).__name__}, not a graph, a Keras model or an nn.Module. {remedy}."
    )


def _takes_shape_alone(function: Any) -> bool:
    return inspect.isfunction(function) and {"input_shape", "input_size"} & defaults(function).keys() == {"input_shape"}


def _check_recordable(settings: dict[str, Any]) -> None:
    try:
        json.dumps(settings, allow_nan=False)
    except (TypeError, ValueError):
        raise WeightportError(
            f"Settings are finite numbers, text, booleans, None and lists of these, got {settings}. "
            "For others, write a function that passes them."
        ) from None


def _spec(definition: Any, location: str, request: Request) -> Model:
    from weightport.sources.spec import load_spec

    return load_spec(definition, location, request)


def _live(live: Any, framework: Framework, location: str, request: Request) -> Model:
    request.expect(framework, location or f"The {type(live).__name__}")
    if framework == "keras" and not live.built and request.input_shapes:
        zeros = [np.zeros((1, *shape), np.float32) for shape in request.input_shapes]
        # A subclassed model makes its weights when it is first called.
        callables.call(lambda: live(zeros if len(zeros) > 1 else zeros[0]), {}, f"{live.name!r} on its input shape")
    if framework == "torch":
        from weightport.backends.torch.read.modules import build_lazy

        callables.call(lambda: build_lazy(live, request.input_shapes), {}, f"{type(live).__name__} on its input shape")
    found = request.resolve()
    notes = _fill(live, framework, found.path) if found else ()
    model = read_live(live, framework, request.input_shapes)
    if request.weights == "random" and request.with_weights:
        from weightport.sources.random import calibrated

        # They go into the source and are read back, so that verification still has the source itself to run.
        _assign(live, framework, model, calibrated(replace(model, stored={}), framework))
        model = read_live(live, framework, request.input_shapes)
    if location and not request.weights and model.stored:
        notes += ("Without --weights, the weights are those that the callable returns, trained or not.",)
    kind = "callable" if location else "live"
    model = request.record(model, found, kind=kind, location=location, framework=framework)
    return replace(model, notes=(*model.notes, *notes), live=live)


def _fill(live: Any, framework: Framework, file: Path) -> tuple[str, ...]:
    if framework == "torch":
        from weightport.backends.torch.read import load_checkpoint

        return load_checkpoint(live, file)
    from weightport.backends.keras.read import weight_shapes
    from weightport.backends.keras.reference import load_weights

    weight_shapes(file)  # our reader refuses what Keras' would follow out of the file
    with callables.users_code(f"Loading {file} into {live.name!r}", MisfitError):
        load_weights(live, file)
    return ()


def _assign(live: Any, framework: Framework, read: Model, wanted: Model) -> None:
    """Set each tensor that was read as one whole weight."""
    saved = variables(live, framework)
    for key, weight in read.stored.items():
        variable = saved.get(weight.origin or "")
        if variable is None or math.prod(variable.shape) != math.prod(weight.shape):
            continue
        values = weight.unarrange(tuple(variable.shape), wanted.weights[key])
        if framework == "keras":
            variable.assign(values)
        else:
            variable.data.copy_(variable.new_tensor(values))
