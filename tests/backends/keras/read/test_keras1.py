"""Files of Keras 1 and of Theano, which no Keras that installs today can write or judge. PyTorch is the reference."""

import json

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests.backends.keras.read.handmade import layer, model, write_h5, write_json
from tests.backends.keras.read.parity import error, run_torch, samples
from weightport.backends.keras.read import read_file

RANDOM = np.random.default_rng(0)
OLD = {"init": "glorot_uniform", "W_regularizer": None, "b_constraint": None, "trainable": True}


def draw(*shape):
    return torch.tensor(np.float32(RANDOM.normal(size=shape)))


@pytest.mark.parametrize("backend", [None, "theano"])
@pytest.mark.parametrize("ordering", ["th", "tf"])
def test_a_sequential(ordering, backend, tmp_path):
    first, spatial = ordering == "th", {"dim_ordering": ordering}
    shape = [None, 2, 7, 6] if first else [None, 7, 6, 2]
    window = {"nb_row": 3, "nb_col": 2, "subsample": [1, 1], "border_mode": "valid"}
    layers = [
        layer("ZeroPadding2D", "pad", padding=[1, 0, 0, 1], batch_input_shape=shape, input_dtype="float32"),
        layer("Convolution2D", "conv", nb_filter=3, activation="hard_sigmoid", bias=True, **window, **spatial, **OLD),
        layer("BatchNormalization", "norm", mode=0, axis=1 if first else -1, epsilon=0.01, momentum=0.9),
        layer("MaxPooling2D", "pool", pool_size=[2, 2], strides=[2, 2], border_mode="valid", **spatial),
        layer("Dropout", "drop", p=0.25),
        layer("Flatten", "flatten"),
        layer("Dense", "dense", output_dim=4, input_dim=27, activation="linear", bias=True, **OLD),
    ]
    kernel, bias, dense, statistics = draw(3, 2, 3, 2), draw(3), draw(27, 4), draw(4, 3).abs()
    stored = kernel.flip(2, 3) if backend else kernel
    weights = {
        "conv": [stored if first else stored.permute(2, 3, 1, 0), bias],
        "norm": list(statistics),
        "dense": [dense, np.zeros(4)],
    }
    architecture = write_json(tmp_path / "net.json", {"class_name": "Sequential", "config": layers})
    read = read_file(
        architecture, write_h5(tmp_path / "net.h5", None, weights, **({"backend": backend} if backend else {}))
    )

    (x,) = samples([(None, 2, 7, 6)])
    y = (0.2 * F.conv2d(F.pad(torch.tensor(x), (0, 1, 1, 0)), kernel, bias) + 0.5).clamp(0, 1)
    y = F.max_pool2d(F.batch_norm(y, *statistics[2:], *statistics[:2], eps=0.01), 2)
    y = (y if first else y.permute(0, 2, 3, 1)).flatten(1) @ dense
    assert error([y.numpy()], run_torch(read, [x if first else x.transpose(0, 2, 3, 1)])) < 1e-5
    assert "Theano" in read.notes[0] and read.source.keras_version == "1"


def test_a_functional_model_with_merges(tmp_path):
    merge = {"mode_type": "raw", "concat_axis": -1, "dot_axes": -1, "output_shape": None}
    config = model(
        (8, 2),
        layer("Convolution1D", "conv", "x", nb_filter=2, filter_length=3, border_mode="same", subsample_length=1),
        layer("Merge", "sum", "x", "conv", mode="sum", **merge),
        layer("Merge", "both", "sum", "x", mode="concat", **merge),
        layer("MaxPooling1D", "pool", "both", pool_length=2, stride=2, border_mode="valid"),
    )
    kernel, bias = draw(2, 2, 3), draw(2)
    weights = {"conv": [kernel.permute(2, 1, 0)[:, None], bias]}
    read = read_file(write_h5(tmp_path / "net.h5", config, weights, keras_version="1.2.2"))
    x = torch.tensor(samples([(None, 2, 8)])[0])
    y = F.max_pool1d(torch.cat([x + F.conv1d(x, kernel, bias, padding=1), x], 1), 2)
    assert error([y.mT.numpy()], run_torch(read, [x.mT.numpy()])) < 1e-5


def test_keras_2_on_theano(tmp_path):
    kernel = draw(3, 2, 2, 3)
    config = model((5, 5, 2), layer("Conv2D", "conv", "x", filters=3, kernel_size=[2, 3], use_bias=False))
    weights = {"conv": [kernel.flip(2, 3).permute(2, 3, 1, 0)]}
    read = read_file(write_h5(tmp_path / "net.h5", config, weights, keras_version="2.0.6", backend="theano"))
    assert np.array_equal(read.weights["conv.kernel"], kernel.permute(2, 3, 1, 0))


@pytest.mark.parametrize(("naming", "flips"), [("conv_{}_W", True), ("conv_{}_W:0", False), ("conv_{}_W_1:0", False)])
def test_the_names_of_keras_1_weights_tell_the_backend(naming, flips, tmp_path):
    kernel = draw(2, 3, 2, 3)
    config = model((5, 5, 2), layer("Convolution2D", "conv", "x", nb_filter=3, nb_row=2, nb_col=3, bias=False))
    read = read_file(write_h5(tmp_path / "net.h5", config, {"conv": [kernel]}, naming, keras_version="1.2.2"))
    assert np.array_equal(read.weights["conv.kernel"], kernel.flip(0, 1) if flips else kernel)
    assert bool(read.notes) == flips


def theano_pool(kind, x, size, stride):
    """What Keras asked of Theano for `same`: equal padding on both sides that is never counted, and then a crop."""
    sides = [size - 2 if size > 2 and size % 2 else size - 1] * 4
    if kind == "Max":
        y = F.max_pool2d(F.pad(x, sides, value=-np.inf), size, stride)
    else:
        y = F.avg_pool2d(F.pad(x, sides), size, stride) / F.avg_pool2d(F.pad(x * 0 + 1, sides), size, stride)
    return y[..., : -(-x.shape[2] // stride), : -(-x.shape[3] // stride)]


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_theano_has_its_own_same_padding(size, stride, tmp_path):
    x, kernel = torch.tensor(samples([(None, 2, 8, 7)])[0]), draw(2, 2, size, size)
    convolved = F.conv2d(x, kernel, None, stride, size // 2)[..., : -(-8 // stride), : -(-7 // stride)]
    stored, window = {"a": [kernel.flip(2, 3).permute(2, 3, 1, 0)]}, {"filters": 2, "kernel_size": size}
    cases = [("Conv2D", window | {"use_bias": False}, stored, convolved)]
    cases += [(f"{k}Pooling2D", {"pool_size": size}, {}, theano_pool(k, x, size, stride)) for k in ("Max", "Average")]
    if size % 2:
        cases.append(
            ("Conv2DTranspose", *cases[0][1:3], F.conv_transpose2d(x, kernel, None, stride, size // 2, stride - 1))
        )
    for kind, settings, weights, y in cases:
        config = model(
            (2, 8, 7), layer(kind, "a", "x", strides=stride, padding="same", data_format="channels_first", **settings)
        )
        read = read_file(write_h5(tmp_path / "net.h5", config, weights, keras_version="2.0.6", backend="theano"))
        assert error([y.numpy()], run_torch(read, [x.numpy()])) < 1e-5, kind


def test_the_habits_of_early_keras_2(tmp_path):
    config = model(
        (4,),
        layer("ReLU", "limit", "x", max_value={"type": "ndarray", "value": 1.5}),
        layer("Merge", "both", "limit", "x", mode="concat", mode_type="raw", concat_axis=1),
        layer("Activation", "last", "both", activation="log_softmax_v2"),
    )
    read, (x,) = read_file(write_h5(tmp_path / "net.h5", config, {}, keras_version="2.1.2")), samples([(None, 4)])
    y = torch.tensor(np.hstack([x.clip(0, 1.5), x])).log_softmax(1)
    assert error([y.numpy()], run_torch(read, [x])) < 1e-6


@pytest.mark.parametrize("indent", [None, 2])
def test_a_bare_list_of_layers(indent, tmp_path):
    layers = [layer("Dense", "dense", units=3, batch_input_shape=[None, 2])]
    (tmp_path / "net.json").write_text(json.dumps(layers, indent=indent))
    assert read_file(tmp_path / "net.json").graph["dense"].shape == (None, 3)


@pytest.mark.parametrize(("version", "count"), [("2.2.4", 2), ("2.10.0", 0)])
def test_what_an_old_keras_may_have_meant_otherwise_is_noted(version, count, tmp_path):
    config = model(
        (4, 4, 1),
        layer("UpSampling2D", "up", "x", interpolation="bilinear"),
        layer("Activation", "own", "up", activation="gelu"),
    )
    assert len(read_file(write_h5(tmp_path / "net.h5", config, {}, keras_version=version)).notes) == count
