"""Each built-in layer and op of Keras 3: from both file formats, live, and after a round trip."""

import keras
import numpy as np
import pytest
from keras import layers as L
from keras import ops as K

from tests.backends.keras.read.parity import check, functional, scramble
from weightport.backends.keras.read.layers.activation import ACTIVATIONS
from weightport.ir import ops

IMAGE, EVEN, FREE, SIGNAL, VOLUME, VECTOR = (9, 7, 4), (8, 6, 4), (None, None, 4), (9, 4), (5, 6, 7, 2), (6,)
FIRST = {"data_format": "channels_first"}
RAMP = np.arange(1, 5, dtype="float32")


def then(*layers):
    """Layers in a row. Each is made when the test runs."""

    def function(x):
        for layer in layers:
            x = layer(x)
        return x

    return function


def new(kind, *args, **kwargs):
    return lambda *inputs: kind(*args, **kwargs)(list(inputs) if len(inputs) > 1 else inputs[0])


def first(function):
    """Behind a channels-first convolution, so that the tensor is held in another layout than Keras'."""
    return lambda x: function(L.Conv2D(4, 2, **FIRST)(x))


def positive(x):
    return K.abs(x) + 0.5


def lrn(x, size=3):
    squares = K.pad(K.square(x), ((0, 0), (0, 0), (0, 0), (size // 2, (size - 1) // 2)))
    return x / K.power(2 + 0.1 * sum(squares[..., i : i + 4] for i in range(size)), 0.75)


def adapted(x, axis=-1, shift=1.0):
    layer = L.Normalization(axis=axis)
    layer.adapt(np.float32(np.random.default_rng(0).normal(shift, 3, (20, *x.shape[1:]))))
    return layer(x)


ROWS = {
    # Convolution
    "conv, oblong kernel": (IMAGE, new(L.Conv2D, 5, (2, 3), activation="relu")),
    "conv, square kernel": (IMAGE, new(L.Conv2D, 4, 4, use_bias=False)),
    "same, strided, odd": (IMAGE, new(L.Conv2D, 5, 3, 2, "same")),
    "same, strided, even": (EVEN, new(L.Conv2D, 5, 3, 2, "same")),
    "same, strided, free": (FREE, new(L.Conv2D, 5, (4, 3), (2, 3), "same")),
    "same, even kernel": (IMAGE, new(L.Conv2D, 5, 4, padding="same")),
    "same, dilated": (IMAGE, new(L.Conv2D, 5, (3, 2), padding="same", dilation_rate=(2, 3))),
    "groups": (IMAGE, new(L.Conv2D, 6, 3, groups=2)),
    "conv 1d": (SIGNAL, new(L.Conv1D, 5, 4, 2, "same")),
    "causal": (SIGNAL, new(L.Conv1D, 5, 3, padding="causal", dilation_rate=2)),
    "conv 3d": (VOLUME, new(L.Conv3D, 3, (2, 3, 1), (1, 2, 2), "same")),
    "conv 1d, channels first": (SIGNAL, new(L.Conv1D, 5, 2, **FIRST)),
    "depthwise": (IMAGE, new(L.DepthwiseConv2D, (3, 2), 2, "same", depth_multiplier=3)),
    "depthwise 1d": (SIGNAL, new(L.DepthwiseConv1D, 3, dilation_rate=2, depth_multiplier=2)),
    "separable": (IMAGE, new(L.SeparableConv2D, 5, 3, 2, "same", depth_multiplier=2, activation="tanh")),
    "separable 1d": (SIGNAL, new(L.SeparableConv1D, 5, 3, use_bias=False)),
    "transposed, same": (IMAGE, new(L.Conv2DTranspose, 4, (3, 4), 2, "same")),
    "transposed, valid": (FREE, new(L.Conv2DTranspose, 5, (3, 2), (2, 3))),
    "transposed, short kernel": (IMAGE, new(L.Conv2DTranspose, 5, 2, 3, "same")),
    "transposed, output padding": (IMAGE, new(L.Conv2DTranspose, 5, (3, 4), 2, "same", output_padding=1)),
    "transposed, valid output padding": (IMAGE, new(L.Conv2DTranspose, 5, 3, 2, output_padding=1)),
    "transposed, dilated": (IMAGE, new(L.Conv2DTranspose, 5, 3, padding="same", dilation_rate=2)),
    "transposed 1d": (SIGNAL, new(L.Conv1DTranspose, 3, 3, 2, "same")),
    "transposed 3d": (VOLUME, new(L.Conv3DTranspose, 3, 2, 2)),
    "constant kernel": (IMAGE, lambda x: K.conv(x, np.float32(np.arange(48).reshape(2, 3, 4, 2)), 2, "same")),
    # Pooling
    "max pool, same, negative": (IMAGE, lambda x: L.MaxPooling2D(3, 2, "same")(-positive(x))),
    "max pool, zero padding": (IMAGE, then(new(L.ZeroPadding2D, 1), new(L.MaxPooling2D, 3, 2))),
    "average pool, same": (IMAGE, new(L.AveragePooling2D, 3, 1, "same")),
    "average pool, asymmetric": (EVEN, new(L.AveragePooling2D, 3, 2, "same")),
    "average pool, counted padding": (IMAGE, then(new(L.ZeroPadding2D, 1), new(L.AveragePooling2D, 3, 1))),
    "pool 1d": (SIGNAL, then(new(L.MaxPooling1D, 2), new(L.AveragePooling1D, 3, 2, "same"))),
    "pool 3d": (VOLUME, then(new(L.MaxPooling3D, 2, 1), new(L.AveragePooling3D, (2, 1, 3)))),
    "pool ops": (IMAGE, lambda x: K.average_pool(K.max_pool(x, 2, 1), 3, 2, "same")),
    "adaptive pools": (IMAGE, lambda x: [L.AdaptiveAveragePooling2D((4, 3))(x), L.AdaptiveMaxPooling2D(2)(x)]),
    "global pools": (FREE, lambda x: [L.GlobalAveragePooling2D()(x), L.GlobalMaxPooling2D(keepdims=True)(x)]),
    "global pools, 1d and 3d": (
        [SIGNAL, VOLUME],
        lambda x, y: [L.GlobalMaxPooling1D()(x), L.GlobalAveragePooling3D()(y)],
    ),
    "reductions": (IMAGE, lambda x: [K.sum(x, 1), K.mean(x, (1, -1), True), K.max(x, -1), K.amin(x, (1, 2))]),
    "spread": (IMAGE, lambda x: [K.var(x, (1, 2)), K.std(x, -1, True), K.norm(x, axis=-1), *K.moments(x, [1, 2])]),
    # Dense layers
    "flatten, then dense": (IMAGE, then(new(L.Conv2D, 3, 2), new(L.Flatten), new(L.Dense, 5))),
    "square dense": (VECTOR, new(L.Dense, 6, activation="softmax")),
    "dense on images": (IMAGE, new(L.Dense, 7)),
    "einsum dense": (SIGNAL, new(L.EinsumDense, "abc,cde->abde", (None, 2, 3), bias_axes="d", activation="relu")),
    "einsum dense, ellipsis": (IMAGE, new(L.EinsumDense, "...x,xy->...y", 5, bias_axes="y")),
    "products": (
        SIGNAL,
        lambda x: [K.matmul(x, K.swapaxes(x, 1, 2)), K.einsum("bij,bik->bjk", x, x), x @ np.tri(4, 3, dtype="f")],
    ),
    "contractions": (SIGNAL, lambda x: [K.dot(x, RAMP), K.tensordot(x, np.tri(4, 3, dtype="f"), 1)]),
    "dot": ([SIGNAL, SIGNAL], lambda x, y: [L.Dot(1)([x, y]), L.Dot(-1, normalize=True)([x[:, 0], y[:, 1]])]),
    "time distributed": (VOLUME, lambda x: L.TimeDistributed(L.Conv2D(3, 2, activation="relu"))(x)),
    "self-attention": (IMAGE, lambda x: L.MultiHeadAttention(2, 3, value_dim=5, dropout=0.1)(x, x)),
    "cross-attention": (
        [SIGNAL, (5, 3)],
        lambda x, y: L.MultiHeadAttention(2, 3, use_bias=False, output_shape=6)(x, y),
    ),
    "dot-product attention": (
        [SIGNAL, (5, 4)],
        lambda x, y: [L.Attention()([x, y]), L.Attention(use_scale=True)([x, y[..., :3], -y])],
    ),
    # Normalisation
    "batch norm": (IMAGE, new(L.BatchNormalization)),
    "batch norm, no scale": (IMAGE, new(L.BatchNormalization, scale=False, epsilon=0.1)),
    "batch norm, no centre": (VECTOR, new(L.BatchNormalization, center=False)),
    "batch norm, middle axis": (IMAGE, new(L.BatchNormalization, axis=2)),
    "batch renorm": (IMAGE, new(L.BatchNormalization, renorm=True)),
    "layer norm": (IMAGE, new(L.LayerNormalization)),
    "layer norm, several axes": (IMAGE, new(L.LayerNormalization, axis=(1, 3), center=False)),
    "layer norm, rms": (IMAGE, new(L.LayerNormalization, rms_scaling=True)),
    "group norm": (IMAGE, new(L.GroupNormalization, 2)),
    "instance norm": (FREE, new(L.GroupNormalization, -1, scale=False)),
    "rms norm": (IMAGE, new(L.RMSNormalization)),
    "unit norm": (IMAGE, lambda x: [L.UnitNormalization()(x), K.normalize(x, 1, order=1)]),
    "spectral norm": (IMAGE, lambda x: L.SpectralNormalization(L.Conv2D(3, 2))(x)),
    "local response norm": (IMAGE, lrn),
    # Activations
    "activations by name": (EVEN, lambda x: [L.Activation(name)(3 * x) for name in ACTIVATIONS]),
    "leaky relu defaults": (IMAGE, lambda x: [L.LeakyReLU()(x), K.leaky_relu(x), L.ELU(0.5)(x), K.celu(x, 2.0)]),
    "gelu defaults": (IMAGE, lambda x: [K.gelu(x) - x, K.gelu(x, approximate=False) - x]),
    "relu options": (
        IMAGE,
        lambda x: [L.ReLU(*o)(3 * x) for o in ((6,), (2, 0.1), (None, 0.2), (3, 0.1, 1), (None, 0, 1))],
    ),
    "relu function": (IMAGE, lambda x: keras.activations.relu(x, max_value=1.5)),
    "prelu, per element": (IMAGE, new(L.PReLU)),
    "prelu, per channel": (FREE, new(L.PReLU, shared_axes=[1, 2])),
    "layer as activation": (IMAGE, lambda x: L.Conv2D(3, 2, activation=L.LeakyReLU(0.1))(x)),
    "softmax axes": (IMAGE, lambda x: [L.Softmax()(x), L.Softmax(1)(x), L.Softmax((1, 2))(x), K.log_softmax(x, 2)]),
    "functions": (
        IMAGE,
        lambda x: [f(positive(x)) for f in (K.sqrt, K.rsqrt, K.log, K.exp, K.erf, K.sin, K.reciprocal, K.log1p)],
    ),
    "where, by a number": (IMAGE, lambda x: [K.where(K.relu(x), x, 2.0), K.where(x <= 0, x, 2.0)]),
    "comparisons": (IMAGE, lambda x: [K.where(x > 1, x, -x), K.cast(x <= 0, "float32"), K.threshold(x, 0.5, 2.0)]),
    # Merging and arithmetic
    "merges": (
        [IMAGE] * 3,
        lambda *x: [kind()(list(x)) for kind in (L.Add, L.Multiply, L.Average, L.Maximum, L.Minimum)],
    ),
    "subtract": ([IMAGE] * 2, new(L.Subtract)),
    "merge of two ranks": (IMAGE, lambda x: L.Multiply()([x, L.GlobalAveragePooling2D()(x)])),
    "concatenate": (IMAGE, lambda x: [L.Concatenate()([x, -x]), K.concatenate([x, x * 2], 1), K.stack([x, -x], 2)]),
    "arithmetic": (IMAGE, lambda x: (1 - x) * RAMP / positive(x) + K.maximum(x, 0.5) ** 2 - K.clip(x, -1, 2)),
    "large constant": (IMAGE, lambda x: x + np.float32(np.arange(28).reshape(7, 4))),
    # Shapes
    "reshape": (IMAGE, then(new(L.Conv2D, 4, 1), new(L.Reshape, (7, -1, 2)))),
    "permute": (IMAGE, then(new(L.Permute, (3, 1, 2)), new(L.Conv2D, 3, 2))),
    "pixel shuffle": (
        IMAGE,
        then(new(L.Reshape, (9, 7, 1, 2, 2)), new(L.Permute, (1, 4, 2, 5, 3)), new(L.Reshape, (18, 14, 1))),
    ),
    "channel shuffle": (IMAGE, then(new(L.Reshape, (9, 7, 2, 2)), new(L.Permute, (1, 2, 4, 3)), new(L.Reshape, IMAGE))),
    "depth and space": (EVEN, lambda x: [K.depth_to_space(K.tile(x, (1, 1, 1, 2)), 2), K.space_to_depth(x, 2)]),
    "shape ops": (
        IMAGE,
        lambda x: [K.reshape(x, (-1, 63, 4)), K.moveaxis(x, 1, -1), K.squeeze(K.expand_dims(x, 2)[:, :1], 1)],
    ),
    "padding": (IMAGE, then(new(L.ZeroPadding2D, ((0, 1), (2, 3))), new(L.Cropping2D, ((2, 0), (1, 3))))),
    "padding 1d": (SIGNAL, then(new(L.ZeroPadding1D, (1, 3)), new(L.Cropping1D, (2, 1)), new(L.UpSampling1D, 3))),
    "padding 3d": (VOLUME, then(new(L.ZeroPadding3D, (1, 0, 2)), new(L.Cropping3D, 1), new(L.UpSampling3D, (1, 2, 3)))),
    "pad op": (
        IMAGE,
        lambda x: [K.pad(x, ((0, 0), (1, 2), (2, 0), (0, 0)), mode) for mode in ("reflect", "symmetric")],
    ),
    "slices": (IMAGE, lambda x: [x[:, 1:-2:2, None, 3], x[..., ::-1], K.slice(x, (0, 1, 2, 0), (-1, 3, 2, 4))]),
    "splits": (IMAGE, lambda x: [*K.split(x, 2, -1), *K.split(x, [2, 3], 1), K.unstack(x, axis=3)[1]]),
    "picks": (IMAGE, lambda x: [K.take(x, np.array([3, -1, 0]), 2), K.flip(x, 1), K.roll(x, 2, 2), K.repeat(x, 2, 3)]),
    "repeat vector": (VECTOR, new(L.RepeatVector, 3)),
    # Preprocessing
    "rescaling": (IMAGE, then(new(L.Rescaling, [1.0, 2.0, 3.0, 4.0], -1), new(L.Conv2D, 2, 3, padding="same"))),
    "given statistics": (IMAGE, new(L.Normalization, mean=list(range(4)), variance=RAMP.tolist())),
    "inverted statistics": (IMAGE, new(L.Normalization, axis=None, mean=2.0, variance=3.0, invert=True)),
    "adapted statistics": (IMAGE, lambda x: [adapted(x), adapted(x, (1, 3)), adapted(x, None)]),
    "upsampling": (FREE, lambda x: [L.UpSampling2D((2, 3), interpolation=way)(x) for way in ("nearest", "bilinear")]),
    "resizing": (IMAGE, lambda x: [L.Resizing(13, 4, way)(x) for way in ("nearest", "bilinear")]),
    "resizing to an aspect": (
        IMAGE,
        lambda x: [L.Resizing(4, 6, **{f"{way}_to_aspect_ratio": True})(x) for way in ("crop", "pad")],
    ),
    "resize op": (FREE, lambda x: K.image.resize(x, (5, 17))),
    "image functions": (
        IMAGE,
        lambda x: [
            K.image.extract_patches(x, (3, 2)),
            K.image.extract_patches(x, 3, 2, 1, "same"),
            K.image.rgb_to_grayscale(x[..., 1:]),
        ],
    ),
    "centre crop": (IMAGE, lambda x: [L.CenterCrop(4, 4)(x), L.CenterCrop(10, 5)(x)]),
    "training only": (
        IMAGE,
        then(
            new(L.RandomFlip),
            new(L.RandomRotation, 0.2),
            new(L.GaussianNoise, 1.0),
            new(L.SpatialDropout2D, 0.5),
            new(L.Dropout, 0.5),
            new(L.ActivityRegularization, 0.1),
            new(L.Identity),
        ),
    ),
    # Channels first
    "first: flatten": (IMAGE, first(lambda x: [L.Dense(3)(L.Flatten(**FIRST)(x)), L.Dense(3)(L.Flatten()(x))])),
    "first: reshape": (IMAGE, first(new(L.Reshape, (6, -1)))),
    "first: last axis": (IMAGE, first(lambda x: [L.Dense(2)(x), L.Softmax()(x), L.LayerNormalization()(x)])),
    "first: norms": (
        IMAGE,
        first(lambda x: [L.GroupNormalization(2, 1)(x), L.LayerNormalization((1, 2))(x), adapted(x, 1)]),
    ),
    "first: prelu": (IMAGE, first(lambda x: [L.PReLU()(x), L.PReLU(shared_axes=[2, 3])(x)])),
    "first: constants": (IMAGE, first(lambda x: x * RAMP[:, None, None] + RAMP[:3])),
    "first: indexing": (
        IMAGE,
        first(lambda x: [x[:, 1], x[:, :, 2], K.mean(x, 3), K.pad(x, ((0, 0), (1, 0), (0, 2), (0, 0)))]),
    ),
    "first: spatial": (
        IMAGE,
        first(
            then(
                *(
                    new(*row, **FIRST)
                    for row in (
                        (L.ZeroPadding2D, (1, 2)),
                        (L.MaxPooling2D, 2),
                        (L.UpSampling2D, (1, 2)),
                        (L.Cropping2D, (1, 0)),
                        (L.Conv2DTranspose, 2, 2),
                        (L.SeparableConv2D, 3, 2),
                        (L.GlobalMaxPooling2D,),
                    )
                )
            )
        ),
    ),
    "first: excitation": (
        IMAGE,
        first(lambda x: L.Multiply()([L.Reshape((4, 1, 1))(L.GlobalAveragePooling2D(**FIRST)(x)), x])),
    ),
}


@pytest.mark.parametrize("name", ROWS)
def test_a_layer_is_read_exactly(name, tmp_path):
    net = scramble(functional(keras, *ROWS[name]))
    for layer in net.layers:
        if isinstance(layer, L.Normalization):
            layer.finalize_state()
    check(net, tmp_path)


def test_an_op_as_an_activation_keeps_its_own_defaults(tmp_path):
    net = functional(keras, IMAGE, lambda x: [L.Activation(op)(x) - x for op in (K.gelu, K.leaky_relu, K.sin)])
    check(net, tmp_path, ["keras"])


def test_training_settings_are_carried_over(tmp_path):
    def function(x):
        x = L.BatchNormalization(momentum=0.7, epsilon=0.01, name="norm")(x)
        x = L.Dropout(0.1, name="element")(L.SpatialDropout2D(0.2, name="channel")(x))
        return L.Dropout(0.3, noise_shape=(None, 1, 1, 1), name="sample")(x)

    graph = check(scramble(functional(keras, IMAGE, function)), tmp_path).graph
    assert graph["norm"].op == ops.BatchNorm(0.01, 0.7, True, True, frozen=False)
    for unit, rate in {"element": 0.1, "channel": 0.2, "sample": 0.3}.items():
        assert graph[unit].op == ops.Dropout(rate, unit)


def test_a_channels_first_model_needs_no_transpose(tmp_path):
    def function(x):
        x = L.Rescaling(0.5)(x)
        y = L.BatchNormalization(axis=1)(L.Conv2D(4, 3, padding="same", **FIRST)(x))
        return L.Concatenate(1)([L.Add()([x, y]), y])

    model = check(scramble(functional(keras, (4, 6, 5), function)), tmp_path)
    assert not any(isinstance(node.op, ops.Transpose) for node in model.graph.nodes)
    assert model.input_layouts == model.output_layouts == ((0, 2, 3, 1),)


def test_a_constant_feature_keeps_its_digits(tmp_path):
    layer = L.Normalization(mean=[0.0, 1000.1], variance=[1.0, 0.0])
    model = check(functional(keras, (2,), layer), tmp_path)
    assert not any(isinstance(node.op, ops.Rescale) for node in model.graph.nodes)
