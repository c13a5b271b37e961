"""Seeded random small models equal their conversions and their round trips."""

import random

import keras
import pytest
import tf_keras

from tests.backends.keras.read.parity import check, functional, scramble


def grow(library, rng, x, first):
    """One more random layer or block on an image."""
    layers, where = library.layers, {"data_format": "channels_first" if first else "channels_last"}
    axis = 1 if first else 3
    sizes, channels = (x.shape[2:] if first else x.shape[1:3]), x.shape[axis]

    def pair(low, high):
        return rng.randint(low, high), rng.randint(low, high)

    window, stride, dilation = pair(1, 4), pair(1, 3), (1, 1)
    if rng.random() < 0.3:
        stride, dilation = (1, 1), pair(1, 3)
    fits = all(n > k * d for n, k, d in zip(sizes, window, dilation, strict=True))
    padding = rng.choice(["same", "valid"]) if fits else "same"
    common = {"padding": padding, "use_bias": rng.random() < 0.7, "dilation_rate": dilation, **where}
    common["activation"] = rng.choice([None, "elu", "tanh", "swish", "gelu", "softsign"])
    groups = rng.choice([count for count in (1, 2, 3) if channels % count == 0])
    square = stride[:1] * 2  # TensorFlow's depthwise kernels take one stride
    choices = [
        lambda: layers.Conv2D(groups * rng.randint(1, 3), window, stride, groups=groups, **common)(x),
        lambda: layers.DepthwiseConv2D(window, square, depth_multiplier=rng.randint(1, 2), **common)(x),
        lambda: layers.SeparableConv2D(rng.randint(1, 5), window, square, depth_multiplier=2, **common)(x),
        lambda: layers.Conv2DTranspose(rng.randint(1, 4), window, stride, padding, **where)(x),
        lambda: layers.MaxPooling2D(window, stride, padding, **where)(x),
        lambda: layers.AveragePooling2D(window, stride, padding, **where)(x),
        lambda: layers.BatchNormalization(axis, scale=rng.random() < 0.5, center=rng.random() < 0.5)(x),
        lambda: layers.PReLU(shared_axes=rng.sample([1, 2, 3], rng.randint(1, 2)))(x),
        lambda: layers.ZeroPadding2D((pair(0, 2), pair(0, 2)), **where)(x),
        lambda: layers.UpSampling2D(pair(1, 2), interpolation=rng.choice(["nearest", "bilinear"]), **where)(x),
        lambda: layers.Permute(rng.sample([1, 2, 3], 3))(x),
        lambda: layers.Reshape(rng.sample(list(x.shape[1:]), 3))(x),
        lambda: layers.Dense(rng.randint(2, 5))(x),
        lambda: layers.Concatenate(rng.randint(1, 3))([layers.LeakyReLU()(x), x]),
        lambda: layers.Add()([layers.Conv2D(channels, window, padding="same", **where)(x), x]),
        lambda: x * layers.GlobalAveragePooling2D(keepdims=True, **where)(x) + 0.5,
        lambda: functional(
            library, tuple(x.shape[1:]), lambda y: grow(library, rng, grow(library, rng, y, first), first)
        )(x),
    ]
    return rng.choice(choices)()


@pytest.mark.parametrize("seed", [pytest.param(i, marks=pytest.mark.sweep if i >= 32 else ()) for i in range(300)])
def test_a_random_model(seed, tmp_path):
    rng = random.Random(seed)
    library = tf_keras if seed % 4 == 0 else keras
    first = rng.random() < 0.4

    def function(x):
        for _ in range(rng.randint(3, 6)):
            x = grow(library, rng, x, first)
        return [x, library.layers.Dense(3)(library.layers.Flatten()(x))]

    shape = tuple(rng.randint(3, 10) for _ in range(3))
    check(scramble(functional(library, shape, function), seed), tmp_path, limit=1e-4)
