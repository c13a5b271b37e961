"""A Keras model against the PyTorch module that its reading becomes."""

import warnings
from pathlib import Path

import numpy as np

from tests.backends.torch.read.parity import run_converted
from weightport.backends.keras import emit as keras_emit
from weightport.backends.keras.read import read_file, read_live
from weightport.ir.shapes import permute

LIMIT = 1e-5


def functional(keras, shapes, function):
    """The model of a function of one input, or of a list of several."""
    inputs = [keras.Input(shape) for shape in (shapes if isinstance(shapes, list) else [shapes])]
    return keras.Model(inputs if len(inputs) > 1 else inputs[0], function(*inputs))


def scramble(net, seed=0):
    """Weights far from their defaults, for a shallow model: quicker than calibrating it."""
    random = np.random.default_rng(seed)
    for variable in net.weights:
        shape = tuple(variable.shape)
        if any(word in variable.name for word in ("variance", "stddev", "gamma")):
            variable.assign(np.float32(random.uniform(0.5, 2, shape)))
        elif "float" in str(variable.dtype):
            variable.assign(np.float32(random.normal(size=shape) / np.sqrt(np.prod(shape[:-1]))))
    return net


def samples(shapes, free=11):
    random = np.random.default_rng(1)
    return [np.float32(2 * random.normal(size=[3, *(n or free for n in shape[1:])])) for shape in shapes]


def run_keras(net, inputs):
    import keras
    import tensorflow as tf

    given = inputs if len(inputs) > 1 else inputs[0]
    if isinstance(structure := getattr(net, "_inputs_struct", None), dict):
        given = keras.tree.pack_sequence_as(structure, inputs)
    try:
        results = net(given, training=False)
    except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):  # on a CPU, only XLA has some kernels
        results = tf.function(lambda x: net(x, training=False), jit_compile=True, autograph=False)(given)
    return [np.asarray(y) for y in keras.tree.flatten(results)]


def run_torch(model, inputs):
    """The results of the emitted module, in the source's layout."""
    return run_converted(model, "torch", inputs)[1]


def error(expected, actual):
    assert [y.shape for y in actual] == [y.shape for y in expected]
    return max(np.abs(a - b).max() / np.abs(a).max() for a, b in zip(expected, actual, strict=True))


def save(net, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that HDF5 is a legacy format
        net.save(str(path))
    return Path(path)


def round_trip(model, folder):
    """The model as it is read from the `.keras` file that it is written to."""
    keras_emit.emit(model).write_weights(folder / "again.keras")
    again = read_file(folder / "again.keras")
    layouts = {
        side: tuple(map(permute, getattr(model, side), getattr(again, side)))
        for side in ("input_layouts", "output_layouts")
    }
    return type(model)(again.graph, again.stored, **layouts)


def check(net, folder, routes=("keras", "h5", "live", "again"), shapes=None, limit=LIMIT):
    """Assert that each route gives the model's own function, and return the first route's reading."""
    inputs = samples(shapes or [x.shape for x in net.inputs])
    expected = run_keras(net, inputs)
    models = {}
    for route in routes:
        if route == "live":
            models[route] = read_live(net, [shape[1:] for shape in shapes or ()])
        elif route == "again":
            models[route] = round_trip(models[routes[0]], folder)
        else:
            models[route] = read_file(save(net, folder / f"net.{route}"))
        assert error(expected, run_torch(models[route], inputs)) <= limit, route
    return models[routes[0]]
