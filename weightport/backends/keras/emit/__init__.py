"""A model as Keras source and a `.keras` file. Only `build` imports Keras."""

from functools import partial
from typing import Any

import numpy as np

from weightport.backends.emitted import Emitted
from weightport.backends.keras.emit import functions
from weightport.backends.keras.emit.archive import write_archive
from weightport.backends.keras.emit.printing import module_parts
from weightport.backends.source.module import WEIGHTS_FILES, assemble, execute
from weightport.errors import require
from weightport.ir.graph import Graph
from weightport.ir.model import Model
from weightport.ir.shapes import identity


def _program(model: Model) -> functions.Program:
    return functions.write(model.graph, dict(model.stored or model.blank().stored))


def weight_order(graph: Graph) -> list[list[str]]:
    """The keys of each layer's weights, for the layers that have any, in the order of a Keras weight file."""
    return [list(operation.weights) for operation in _program(Model(graph)).operations if operation.weights]


def emit(model: Model, inference: bool = False) -> Emitted:
    graph, program = model.graph, _program(model)
    taken, given = ([graph[name].shape for name in names] for names in (graph.inputs, graph.outputs))
    source = assemble(model, "keras", (taken, given), *module_parts(program.routine), inference)
    weights = {
        f"{operation.name}:{position}": weight
        for operation in (program.operations if model.stored else [])
        for position, weight in enumerate(operation.weights.values())
    }
    inputs, outputs = (tuple(identity(len(shape)) for shape in shapes) for shapes in (taken, given))
    return Emitted(
        source, WEIGHTS_FILES["keras"], weights, partial(write_archive, program), program.probes, inputs, outputs
    )


def build(model: Model, inference: bool = False) -> Any:
    """The `keras.Model` that the emitted source defines, with the model's weights."""
    require("keras", "Building a Keras model")
    emitted = emit(model, inference)
    built = execute(emitted.source)["build"]()
    for layer in built.layers if model.stored else ():
        for position, variable in enumerate(layer.weights):
            variable.assign(np.array(emitted.weights[f"{layer.name}:{position}"].array(), order="C"))
    return built
