"""Weight files: every format, onto an architecture and onto a spec's graph."""

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tf_keras

from tests.backends.keras.read.handmade import write_h5
from tests.backends.keras.read.parity import error, functional, run_keras, run_torch, samples, save, scramble
from weightport import ir
from weightport.backends.keras.read import read_file, read_weights, sniff, weight_shapes
from weightport.errors import WeightportError
from weightport.ir.model import Model

IMAGE = (6, 5, 4)
INPUTS = samples([(None, *IMAGE)])


def branches(library):
    """Its kernels have one shape, and Keras stores them in another order than they are made in."""
    layers = library.layers

    def function(x):
        short = layers.Conv2D(4, 3, padding="same")(x)
        long = layers.Conv2D(4, 3, padding="same")(layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(x)))
        both = layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2)(layers.Concatenate()([short, long]))
        return layers.Dense(3)(layers.Flatten()(both))

    return scramble(functional(library, IMAGE, function))


def spec(classes=3):
    x = ir.input(IMAGE)
    short = x | ir.conv2d([3, 3, 4, 4])
    long = x | ir.conv2d([3, 3, 4, 4]) | ir.normalisation() | ir.conv2d([3, 3, 4, 4])
    y = ir.concatenate([short, long]) | ir.conv2d([3, 3, 1, 16], groups=8) | ir.fully_connected(classes, name="head")
    return Model(ir.network(y), input_layouts=((0, 1, 2, 3),), output_layouts=((0, 1),))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The same weights in every format, an architecture for them, and the model's results."""
    home = tmp_path_factory.mktemp("formats")
    net, old = branches(keras), branches(tf_keras)
    old.set_weights(net.get_weights())
    old.save_weights(home / "legacy.h5")
    old.save_weights(home / "old.weights.h5")
    net.compile("adam", "mse", metrics=["mae"])
    net.optimizer.build(net.trainable_variables)
    net.save_weights(home / "new.weights.h5")
    net.save_weights(str(home / "sharded.weights.json"), max_shard_size=6e-6)
    assert len(list(home.glob("sharded_*"))) > 2
    net.save(str(home / "folder"), zipped=False)
    save(net, home / "whole.h5")
    with (
        zipfile.ZipFile(save(net, home / "whole.keras")) as stored,
        zipfile.ZipFile(home / "packed.ZIP", "w", 8) as packed,
    ):
        for name in reversed(stored.namelist()):
            packed.writestr(name, stored.read(name))
    with h5py.File(home / "new.weights.h5") as plain, h5py.File(home / "gzip.h5", "w") as packed:
        for name in [name for name in _datasets(plain) if plain[name].shape]:
            packed.create_dataset(name, data=plain[name][()].astype(">f8"), compression="gzip")
    (home / "net.json").write_text(net.to_json())
    return home, run_keras(net, INPUTS)


def _datasets(file):
    names = []
    file.visit(names.append)
    return [name for name in names if isinstance(file[name], h5py.Dataset)]


KINDS = {
    "legacy.h5": "weights",
    "old.weights.h5": "weights",
    "new.weights.h5": "weights",
    "sharded.weights.json": "weights",
    "gzip.h5": "weights",
    "whole.h5": "model",
    "whole.keras": "model",
    "packed.ZIP": "model",
    "folder": "model",
}


@pytest.mark.parametrize("name", KINDS)
def test_every_format_fits_a_spec_and_an_architecture(name, files):
    home, expected = files
    assert sniff(home / name) == KINDS[name]
    models = [read_weights(spec(), home / name), read_file(home / "net.json", home / name)]
    for model in [*models, read_file(home / name)] if KINDS[name] == "model" else models:
        assert error(expected, run_torch(model, INPUTS)) < 1e-5
    assert sorted(weight_shapes(home / name)) == sorted(weight_shapes(home / "legacy.h5"))


def test_an_architecture_alone_is_a_structure(files, tmp_path):
    path = files[0] / "net.json"
    (tmp_path / "twice").write_text(json.dumps(path.read_text()))
    assert sniff(path) == sniff(tmp_path / "twice") == "architecture"
    model = read_file(path)
    assert not model.stored and model.graph == read_file(tmp_path / "twice").graph
    with pytest.raises(WeightportError, match="no weights"):
        read_weights(spec(), path)
    with pytest.raises(WeightportError, match="no architecture"):
        read_file(files[0] / "legacy.h5")


@pytest.mark.parametrize("name", ["legacy.h5", "new.weights.h5"])
def test_every_tensor_is_accounted_for(name, files):
    def extended(model):
        x = ir.input(IMAGE)
        return Model(ir.network(model(x)))

    path = files[0] / name
    with pytest.raises(WeightportError, match=r"'head' needs the shapes \[\[480, 7\], \[7\]\].*\[\[480, 3\], \[3\]\]"):
        read_weights(spec(classes=7), path)
    with pytest.raises(WeightportError, match="5 of its layers are left over"):
        read_weights(extended(ir.conv2d([3, 3, 4, 4])), path)


@pytest.mark.parametrize("legacy", [True, False])
def test_a_missing_layer_is_named(legacy, files, tmp_path):
    path = tmp_path / "short.h5"
    if legacy:
        write_h5(path, None, {"conv": [np.ones((3, 3, 4, 4)), np.ones(4)]})
    else:
        with h5py.File(path, "w") as file:
            file["layers/conv2d/vars/0"], file["layers/conv2d/vars/1"] = np.ones((3, 3, 4, 4)), np.ones(4)
    with pytest.raises(WeightportError, match="'batch_norm'"):
        read_weights(spec(), path)
    with pytest.raises(WeightportError, match="'batch_normalization"):
        read_file(files[0] / "net.json", path)


def test_groups_are_sorted_by_number(tmp_path):
    net = scramble(keras.Sequential([keras.Input((4,)), *(keras.layers.Dense(4) for _ in range(12))]))
    inputs = samples([(None, 4)])
    assert error(run_keras(net, inputs), run_torch(read_file(save(net, tmp_path / "net.keras")), inputs)) < 1e-5


def test_a_long_list_of_names_is_joined(tmp_path):
    path = write_h5(tmp_path / "long.h5", None, {"a": [np.ones(1)], "b": [np.ones(2)]})
    with h5py.File(path, "r+") as file:
        file.attrs["layer_names0"], file.attrs["layer_names1"] = ["b"], ["a"]
        del file.attrs["layer_names"]
    assert weight_shapes(path) == [[(2,)], [(1,)]]


def test_bfloat16(tmp_path):
    net = functional(keras, (4,), keras.layers.Dense(3, dtype="bfloat16", name="head"))
    kernel = read_file(save(net, tmp_path / "net.keras")).weights["head.kernel"]
    assert kernel.any() and np.array_equal(kernel, np.float32(net.get_weights()[0]))
