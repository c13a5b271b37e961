"""`--weights random`: seeded weights, fitted by running the emitted model until its outputs depend on its inputs."""

import importlib.util
from dataclasses import replace
from functools import partial

from weightport import progress
from weightport.backends import emitter
from weightport.errors import require
from weightport.ir.model import Framework, Model
from weightport.ir.shapes import permute
from weightport.ir.weights import Weight


def calibrated(model: Model, framework: Framework | None = None) -> Model:
    """A model with new weights. By default PyTorch fits them, which starts sooner, or else Keras."""
    from weightport.sources.calibration import calibrate_keras, calibrate_torch, to_array

    if framework is None:
        framework = "keras" if not importlib.util.find_spec("torch") and importlib.util.find_spec("keras") else "torch"
    require(framework, "--weights random")
    progress.step("Calibrating random weights")
    graph, shapes = model.graph, model.graph.weight_shapes
    emitted, live = emitter(framework).emit(model.blank()), emitter(framework).build(replace(model, stored={}))
    if framework == "torch":
        inputs = zip(graph.inputs, emitted.input_layouts, strict=True)
        values = calibrate_torch(live, *(permute(graph[name].shape, order)[1:] for name, order in inputs)).state_dict()
    else:
        free = {name.rpartition(":")[0] for name, w in emitted.weights.items() if str(w.origin).endswith(".value")}
        layers = calibrate_keras(live, free=free).layers
        values = {f"{layer.name}:{i}": variable.value for layer in layers for i, variable in enumerate(layer.weights)}
    stored = {
        key: Weight(shapes[key], partial(weight.unarrange, shapes[key], to_array(values[name])))
        for name, weight in emitted.weights.items()
        if (key := weight.origin)
    }
    return replace(model, stored=stored)
