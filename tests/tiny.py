"""A small network with weights made by NumPy alone, for tests of everything around the frameworks."""

import math

import numpy as np

from weightport.ir import activation, conv2d, fully_connected, input, max_pool2d, network, normalisation
from weightport.ir.model import Model
from weightport.ir.weights import Weight

LOCATION = f"{__file__}:tiny"


def tiny(classes=3):
    x = input([10, 8, 3], "image") | conv2d([3, 2, 3, 4], 2) | normalisation() | activation("relu")
    return network(x | max_pool2d(2) | fully_connected(classes) | activation("softmax"), "tiny")


def weighted(graph, seed=0):
    """Kernels that keep the signal's scale, and positive vectors, which do for variances too."""
    generator = np.random.default_rng(seed)

    def draw(shape):
        if len(shape) == 1:
            return generator.uniform(0.5, 1.5, shape)
        return generator.normal(0, math.prod(shape[:-1]) ** -0.5, shape)

    return Model(graph, {key: Weight.of(draw(shape).astype("float32")) for key, shape in graph.weight_shapes.items()})


def contents(folder):
    """Every file under a folder, hidden ones too."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
