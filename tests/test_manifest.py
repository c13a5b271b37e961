import copy
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import weightport
from tests.tiny import LOCATION, tiny, weighted
from tools.fuzzing import places
from weightport import WeightportError, limits
from weightport.ir import input, network
from weightport.ir.model import Preprocessing, Source
from weightport.manifest import NAME, parse_manifest, ports, read_manifest


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    model = replace(
        weighted(tiny()),
        source=Source("zoo", "tiny", "keras", settings={"classes": 3}, input_shapes=((10, 8, 3),), hashes={"/w": "00"}),
        preprocessing=Preprocessing((10, 8), 12, "bicubic", "BGR", 255.0, (0.5,), (0.25,)),
        labels=("chat", "été", '"'),
        licence="MIT",
    )
    return weightport.convert(model, "torch", tmp_path_factory.mktemp("manifest") / "out", verify=False)


@pytest.fixture(scope="module")
def data(done):
    return json.loads((done.folder / NAME).read_text())


def test_it_reads_back_as_it_was_written(done, data):
    assert read_manifest(done.folder) == done.manifest
    assert data == done.manifest.to_json()


def test_it_has_the_documented_entries(data):
    assert (data["format"], data["verification"]) == (1, None)
    assert data["inputs"] == [{"name": "image", "shape": [None, 3, 10, 8], "transpose": [0, 3, 1, 2]}]
    assert data["outputs"] == [{"name": "softmax", "shape": [None, 3], "transpose": [0, 1]}]
    assert list(data["provenance"]) == ["source", "hashes", "folder", "versions", "licence"]
    assert data["provenance"]["versions"]["weightport"] == weightport.__version__


def test_a_source_is_followed_when_it_moves_with_the_folder_and_not_when_it_stays(tiny_files, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    shutil.copy(tiny_files["torch"], project / "weights")
    weightport.convert(LOCATION, "keras", project / "runs" / "out", weights=project / "weights", verify=False)
    source = read_manifest(project.rename(tmp_path / "moved") / "runs" / "out").source
    assert (source.location, source.weights) == (LOCATION, str(tmp_path / "moved" / "weights"))
    assert source.weights_file == source.weights and source.weights in source.hashes


def test_a_transpose_goes_to_the_graphs_layout_and_on_to_the_results():
    first, second, x = (0, 2, 3, 1), (0, 2, 1, 3), np.arange(24).reshape(1, 2, 3, 4)
    (port,) = ports(network(input([3, 4, 2])), ("input",), (first,), (second,))
    assert np.array_equal(x.transpose(port.transpose), x.transpose(first).transpose(second))
    assert port.shape == (None, 4, 3, 2)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"format": 2}, "upgrade"),
        ({"weights_file": "../../thesis.tex"}, "weights_file"),
        ({"framework": "caffe"}, "framework"),
        ({"inputs": []}, "do not match its graph"),
        ({"input_layouts": [[0, 1, 2, 9]]}, "do not match its graph"),
        ({"probes": {"conv": {"layer": "conv", "call": 0, "transpose": [0, 0]}}}, "do not match its graph"),
        ({"provenance": None}, "provenance"),
    ],
)
def test_a_wrong_entry_is_named(data, tmp_path, change, reason):
    (tmp_path / NAME).write_text(json.dumps(data | change))
    with pytest.raises(WeightportError, match=f"Cannot use .*{NAME}.*{reason}"):
        read_manifest(tmp_path)


@pytest.mark.parametrize("content", [b"", b"[]", b'{"format": 1', b"\xff\xfe\xfd", b"[" * 10**5, b"9" * 10**5], ids=len)
def test_what_is_no_manifest_is_refused(content):
    with pytest.raises(WeightportError):
        parse_manifest(content)


def test_a_missing_or_huge_file_is_refused_unread(tmp_path):
    with pytest.raises(WeightportError, match="has no weightport"):
        read_manifest(tmp_path)
    with (tmp_path / NAME).open("wb") as file:
        file.truncate(limits.MAX_CONFIG_BYTES + 1)
    with pytest.raises(WeightportError, match="limit"):
        read_manifest(tmp_path)


LEAVES = st.none() | st.booleans() | st.integers(-2, 5) | st.integers() | st.floats() | st.text(max_size=3)
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=4), max_leaves=6)


@settings(max_examples=600)
@given(choices=st.data())
def test_any_damage_is_refused_or_read_faithfully(data, choices):
    damaged = copy.deepcopy(data)
    for _ in range(choices.draw(st.integers(1, 2))):
        found = list(places(damaged))
        (holder, key), (other, its_key) = (found[choices.draw(st.integers(0, len(found) - 1))] for _ in range(2))
        if choices.draw(st.booleans()):
            holder[key] = choices.draw(VALUES | st.just(copy.deepcopy(other[its_key])))
        else:
            del holder[key]
    try:
        manifest = parse_manifest(json.dumps(damaged).encode())
    except WeightportError:
        return
    again = parse_manifest(json.dumps(manifest.to_json()).encode())
    assert json.dumps(again.to_json()) == json.dumps(manifest.to_json())
