"""Running a graph as each emitter writes it, on tensors in the IR's layout."""

import runpy
from dataclasses import replace

import numpy as np

from weightport.backends.keras import emit as keras_emit
from weightport.backends.torch import emit as torch_emit
from weightport.ir.shapes import invert
from weightport.ir.tensor import collect
from weightport.ir.weights import Weight


def with_weights(outputs, inputs=None):
    """The model of these tensors, with seeded weights that are nowhere near their defaults."""
    model = collect("network", outputs if isinstance(outputs, list) else [outputs], inputs)
    random = np.random.default_rng(0)

    def values(key, shape):
        if key.endswith((".variance", ".gamma")):
            return random.uniform(0.5, 2, shape)
        return random.normal(size=shape) / np.sqrt(np.prod(shape[:-1]) if key.endswith(".kernel") else 1)

    shapes = model.graph.weight_shapes.items()
    return replace(model, stored={key: Weight.of(np.float32(values(key, shape))) for key, shape in shapes})


def samples(graph, free=9):
    random = np.random.default_rng(1)
    shapes = ([3, *(n or free for n in graph[name].shape[1:])] for name in graph.inputs)
    return [np.float32(random.normal(size=shape)) for shape in shapes]


def written(emitter, model, folder, **options):
    folder.mkdir(exist_ok=True)
    emitted = emitter.emit(model, **options)
    emitted.write(folder)
    return emitted, runpy.run_path(str(folder / "model.py"))["load"]()


def in_torch(model, inputs, folder, **options):
    import torch

    emitted, module = written(torch_emit, model, folder, **options)
    with torch.no_grad():
        results = module(*(torch.tensor(x.transpose(t)) for x, t in zip(inputs, emitted.input_layouts, strict=True)))
    results = results if isinstance(results, tuple) else [results]
    return [y.detach().numpy().transpose(invert(t)) for y, t in zip(results, emitted.output_layouts, strict=True)]


def in_keras(model, inputs, folder):
    """The results of `model.py`, which have to be those of `model.keras` opened on its own."""
    import keras

    _, built = written(keras_emit, model, folder)
    opened = keras.saving.load_model(folder / "model.keras", safe_mode=True)
    assert [layer.name for layer in opened.layers] == [layer.name for layer in built.layers]
    given = inputs if len(inputs) > 1 else inputs[0]
    first, second = ([keras.ops.convert_to_numpy(y) for y in keras.tree.flatten(net(given))] for net in (built, opened))
    assert_same(first, second)
    return first


def assert_same(expected, actual):
    for a, b in zip(expected, actual, strict=True):
        assert a.shape == b.shape
        assert np.abs(a - b).max() <= 1e-5 * np.abs(a).max()
