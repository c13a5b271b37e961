"""Callables and live models as sources."""

import random
import sys

import numpy as np
import pytest

import weightport
from tests.tiny import LOCATION
from weightport import WeightportError
from weightport.sources import callables, load_source, reopen

NETS = """
from neighbour import WIDTH


def module(classes=3):
    from torch import nn

    layers = nn.Conv2d(3, WIDTH, 3), nn.BatchNorm2d(WIDTH), nn.ReLU(), nn.Flatten(), nn.Linear(WIDTH * 12, classes)
    return nn.Sequential(*layers)


def model():
    import keras

    layers = keras.layers.Conv2D(WIDTH, 3), keras.layers.Flatten(), keras.layers.Dense(3)
    return keras.Sequential([keras.Input((6, 5, 3)), *layers])


def spec(input_shape=(8, 8, 3)):
    from weightport.ir import conv2d, input, network

    return network(input(input_shape) | conv2d([3, 3, 3, WIDTH]))


def broken():
    return 1 / 0


def leaves():
    raise SystemExit(0)


def needs_missing():
    import a_module_that_is_not_installed


def nothing():
    pass
"""
SHAPES = {"module": (3, 6, 5), "model": (6, 5, 3)}


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    (tmp_path / "nets.py").write_text(NETS)
    (tmp_path / "neighbour.py").write_text("WIDTH = 4")
    (tmp_path / "typo.py").write_text("def build(:")
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("neighbour", None)


def same_weights(a, b):
    return all(np.array_equal(x, y) for x, y in zip(a.weights.values(), b.weights.values(), strict=True))


@pytest.mark.parametrize(
    ("location", "reason"),
    [
        ("nets.py:broken", r"ZeroDivisionError.*nets.py, line \d+"),
        ("nets.py:leaves", "SystemExit"),
        ("nets.py:needs_missing", "a_module_that_is_not_installed"),
        ("nets.py:nothing", "returns NoneType"),
        ("nets.py:absent", "defines no 'absent'"),
        ("nets.py:WIDTH", "Name a function or class"),
        ("gone.py:build", "no file"),
        ("typo.py:build", "SyntaxError"),
        ("no.such.package:build", "No module named 'no'"),
        ("nets.py:spec", "--weights random"),
    ],
)
def test_a_fault_in_the_users_code_is_bad_input(location, reason):
    with pytest.raises(WeightportError, match=reason):
        weightport.load(location)


@pytest.mark.parametrize("name", SHAPES)
def test_an_untrained_model_reopens_with_the_same_weights_from_anywhere(name, monkeypatch, tmp_path):
    first = weightport.load(f"nets:{name}", input_shape=SHAPES[name])
    assert first.source.location == f"{tmp_path / 'nets.py'}:{name}"
    monkeypatch.chdir("/")
    assert same_weights(first, reopen(first.source))


def test_seeding_leaves_the_callers_generators_alone():
    import torch

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = states()
    callables.build("nets.py:module", {})
    assert states() == before


@pytest.mark.parametrize("name", SHAPES)
def test_random_weights_go_into_the_source_itself(name):
    plain, calibrated = (
        weightport.load(f"nets.py:{name}", input_shape=SHAPES[name], weights=w) for w in (None, "random")
    )
    assert not same_weights(plain, calibrated)
    assert "Without --weights" in plain.notes[-1] and plain.notes[:-1] == calibrated.notes
    assert same_weights(calibrated, weightport.load(calibrated.live, input_shape=SHAPES[name]))
    assert same_weights(calibrated, reopen(calibrated.source))


@pytest.mark.parametrize("name", SHAPES)
def test_a_callable_takes_a_file_of_weights_and_refuses_anothers(name, tiny_files):
    trained = weightport.load(f"nets.py:{name}", input_shape=SHAPES[name], weights="random")
    if name == "module":
        import torch

        torch.save({"state_dict": trained.live.state_dict()}, "saved.weights.h5")
    else:
        trained.live.save_weights("saved.weights.h5")
    assert same_weights(
        trained, weightport.load(f"nets.py:{name}", input_shape=SHAPES[name], weights="saved.weights.h5")
    )
    for other in tiny_files.values():
        with pytest.raises(WeightportError, match=other.name):
            weightport.load(f"nets.py:{name}", input_shape=SHAPES[name], weights=other)


def test_settings_reach_the_callable():
    assert load_source(LOCATION, settings={"classes": 7}, with_weights=False).graph.nodes[-1].shape == (None, 7)
    sized = load_source("nets.py:spec", settings={"input_size": 20}, with_weights=False)
    assert sized.graph.nodes[0].shape == (None, 20, 20, 3)
    with pytest.raises(WeightportError, match="unexpected keyword argument 'clases'"):
        load_source(LOCATION, settings={"clases": 7}, with_weights=False)
    with pytest.raises(WeightportError, match="write a function"):
        load_source(LOCATION, settings={"classes": object()})


def test_the_callers_own_model_is_never_given_other_weights(tiny_files):
    with pytest.raises(WeightportError, match="--weights does not apply"):
        weightport.load(callables.build("nets.py:module", {}), input_shape=SHAPES["module"], weights="random")


def test_files_of_one_name_in_two_folders_stay_apart(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "json.py").write_text(f"def which(): return {folder!r}")
    assert [callables.build(f"{folder}/json.py:which", {}) for folder in "ab"] == ["a", "b"]
    assert hasattr(sys.modules["json"], "loads")
