"""Damaged and hostile files: each is one clear error, and nothing that they point to is opened."""

import json
import sys
import zipfile

import h5py
import numpy as np
import pytest

from tests.backends.keras.read.handmade import layer, model, write_h5, write_json
from weightport.backends.keras.read import read_file, sniff, weight_shapes
from weightport.errors import UnsupportedError, WeightportError
from weightport.limits import MAX_NESTING

DENSE = model((2,), layer("Dense", "dense", "x", units=3, use_bias=False))
KERNEL = "model_weights/dense/param_0"


@pytest.fixture
def whole(tmp_path):
    return write_h5(tmp_path / "net.h5", DENSE, {"dense": [np.ones((2, 3))]})


def archive(path, config=DENSE, **members):
    with h5py.File(path.with_suffix(".part"), "w") as file:
        file["layers/dense/vars/0"] = np.ones((2, 3), "float32")
    with zipfile.ZipFile(path, "w") as zipped:
        zipped.writestr("config.json", json.dumps(config))
        zipped.write(path.with_suffix(".part"), "model.weights.h5")
        for name, content in members.items():
            zipped.writestr(name, content)
    return path


def virtual(file, other):
    layout = h5py.VirtualLayout((2, 3), "float32")
    layout[:] = h5py.VirtualSource(other, KERNEL, (2, 3))
    file.create_virtual_dataset(KERNEL, layout)


POINTERS = {
    "external link": lambda file, other: file.update({KERNEL: h5py.ExternalLink(other, KERNEL)}),
    "soft link": lambda file, other: file.update({KERNEL: h5py.SoftLink("/elsewhere")}),
    "external storage": lambda file, other: file.create_dataset(KERNEL, (2, 3), "float32", external=[(other, 0, 24)]),
    "virtual dataset": virtual,
    "plugin": lambda file, _: file.create_dataset(KERNEL, (2, 3), "f", compression=32015, allow_unknown_filter=True),
}


@pytest.mark.parametrize("kind", POINTERS)
def test_nothing_outside_the_file_is_followed(kind, whole, tmp_path):
    other = write_h5(tmp_path / "other.h5", DENSE, {"dense": [np.zeros((2, 3))]})
    with h5py.File(whole, "r+") as file:
        del file[KERNEL]
        POINTERS[kind](file, str(other))
    with pytest.raises(WeightportError, match=r"param_0.*does not follow"):
        read_file(whole)


def test_a_link_is_refused_even_where_no_weight_is(whole):
    with h5py.File(whole, "r+") as file:
        file["optimizer_weights"] = h5py.ExternalLink("other.h5", "/")
    with pytest.raises(WeightportError, match="does not follow"):
        read_file(whole)


def test_a_shard_has_to_lie_beside_its_index(tmp_path):
    other = write_h5(tmp_path / "other.h5", None, {})
    (tmp_path / "model").mkdir()
    for name in ("../other.h5", str(other), "missing.h5"):
        index = write_json(tmp_path / "model/net.weights.json", {"weight_map": {"/layers/dense/vars": [name]}})
        with pytest.raises(WeightportError, match="one folder"):
            weight_shapes(index)


def test_no_member_of_an_archive_is_unpacked(tmp_path):
    (tmp_path / "inner").mkdir()
    path = archive(tmp_path / "inner/net.keras", **{"../escaped": "text"})
    before = set(tmp_path.rglob("*"))
    assert read_file(path).weights["dense.kernel"].all() and set(tmp_path.rglob("*")) == before


def test_no_module_that_a_file_names_is_imported(tmp_path):
    entry = layer("Dense", "dense", "x", units=3) | {"module": "this"}
    own = layer("Activation", "own", "dense", activation={"module": "this", "class_name": "function", "config": "relu"})
    with pytest.raises(UnsupportedError, match=r"(?s)'dense'.*never runs.*'own'.*never runs"):
        read_file(write_json(tmp_path / "net.json", model((2,), entry, own)))
    assert "this" not in sys.modules


def test_a_subclassed_model_points_to_its_code(tmp_path):
    with pytest.raises(WeightportError, match=r"'MyNet'.*file\.py:function"):
        read_file(archive(tmp_path / "net.keras", {"class_name": "MyNet", "module": None, "config": {}}))


@pytest.mark.parametrize("share", [0.05, 0.5, 0.99])
def test_a_truncated_file(share, whole, tmp_path):
    for path in (whole, archive(tmp_path / "net.keras"), write_json(tmp_path / "net.json", DENSE)):
        path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
        with pytest.raises(WeightportError, match="damaged or incomplete"):
            read_file(path)


@pytest.mark.parametrize(
    "content", [b"", b"<html>", b"{}", b"{\0\0\0\0\0\0\0{", b"version https://git-lfs", b"PK\x03\x04"]
)
def test_other_files_are_not_keras(content, tmp_path):
    (tmp_path / "net.h5").write_bytes(content)
    assert sniff(tmp_path / "net.h5") is None and sniff(tmp_path) is None
    with pytest.raises(WeightportError, match="not a Keras file"):
        read_file(tmp_path / "net.h5")


def test_weights_are_read_late_and_no_handle_stays_open(whole):
    weights = read_file(whole).weights
    write_h5(whole, DENSE, {"dense": [np.ones((2, 3))], "more": [np.ones(900)]})
    with pytest.raises(WeightportError, match="has changed"):
        weights["dense.kernel"]


def test_an_attribute_that_is_not_text_is_not_read(whole):
    with h5py.File(whole, "r+") as file:
        file.attrs.create("keras_version", [np.uint8([1]), np.uint8([2, 3])], dtype=h5py.vlen_dtype("uint8"))
    with pytest.raises(WeightportError, match="'keras_version' does not hold text"):
        read_file(whole)


def test_a_size_that_no_data_backs(whole):
    with h5py.File(whole, "r+") as file:
        del file[KERNEL]
        file.create_dataset(KERNEL, (2**15, 2**15), "float32", chunks=(64, 64))
    with pytest.raises(WeightportError, match="declares the shape"):
        read_file(whole)


def nested(depth, calls=1):
    config = model((2,), layer("ReLU", "a", "x"))
    for _ in range(depth):
        nodes = [[["x", 0, 0, {}]], *([["inner", call, 0, {}]] for call in range(calls - 1))]
        config = model((2,), config | {"name": "inner", "inbound_nodes": nodes})
        config["config"]["output_layers"] = [["inner", calls - 1, 0]]
    return config


BAD = {
    "does not know: 'novelty'": model((2,), layer("Dense", "a", "x", units=2, novelty=True)),
    "epsilon='import os'": model((2,), layer("BatchNormalization", "a", "x", epsilon="import os")),
    "lacks the setting 'units'": model((2,), layer("Dense", "a", "x")),
    "larger than the input": model((2, 2, 1), layer("MaxPooling2D", "a", "x", pool_size=3)),
    "reads its own result": model((2,), layer("ReLU", "a", "b"), layer("ReLU", "b", "a")),
    "'nowhere' does not have": model((2,), layer("ReLU", "a", "nowhere")),
    "same name": model((2,), layer("ReLU", "a", "x"), layer("ReLU", "a", "x")),
    "size of a tensor.*limit": model((2**20,), layer("Dense", "a", "x", units=2**20)),
    "positions.*limit": model((2,), layer("RepeatVector", "a", "x", n=2**30)),
    "nesting of models.*limit": nested(MAX_NESTING + 1),
    "number of layers.*limit": nested(40, calls=2),
    "'first'.*never runs": {
        "class_name": "Sequential",
        "config": [layer("Lambda", "first", batch_input_shape=[None, 2])],
    },
    "(?s)'x'.*int32.*'words'.*integers.*'memory'.*recurrent": model(
        (5,), layer("Embedding", "words", "x"), layer("GRU", "memory", "words"), dtype="int32"
    ),
    "--input-shape": {"class_name": "Sequential", "config": [layer("ReLU", "a")]},
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_config(message, tmp_path):
    with pytest.raises(WeightportError, match=message):
        read_file(write_json(tmp_path / "net.json", BAD[message]))


def test_json_that_is_too_deep(tmp_path):
    (tmp_path / "net.json").write_text('{"layers":' + "[" * 100_000)
    with pytest.raises(WeightportError, match="does not parse"):
        read_file(tmp_path / "net.json")


def test_the_deepest_nesting_that_is_allowed(tmp_path):
    assert len(read_file(write_json(tmp_path / "net.json", nested(MAX_NESTING - 1))).graph.nodes[-1].scope) == 63


def test_ten_thousand_layers(tmp_path):
    names = ["x", *(f"layer_{i}" for i in range(10_000))]
    layers = [
        layer("ReLU", name, names[i]) if i % 10 else layer("Dense", name, names[i], units=2, use_bias=False)
        for i, name in enumerate(names[1:])
    ]
    weights = {name: [np.full((2, 2), i)] for i, name in enumerate(names[1::10])}
    read = read_file(write_h5(tmp_path / "deep.h5", model((2,), *layers), weights))
    assert [node.name for node in read.graph.nodes] == names
    assert read.weights["layer_9990.kernel"][0, 0] == 999
