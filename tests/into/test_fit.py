import json
import runpy
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import weightport
from tests.calibration import calibrate_keras, calibrate_torch
from tests.into import nets
from weightport import WeightportError

NETS = Path(nets.__file__)


def noise(*shape):
    return np.random.default_rng(0).standard_normal((3, *shape), np.float32)


def run(module, x):
    with torch.no_grad():
        return module.eval()(torch.from_numpy(np.ascontiguousarray(np.moveaxis(x, -1, 1))))


def assert_close(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert np.ptp(expected, axis=0).max() > 0.01 * np.abs(expected).max()
    assert np.abs(actual - expected).max() < 1e-4 * np.abs(expected).max()


def into(source, to, name, out, **options):
    return weightport.convert(source, to, out, into=f"{NETS}:{name}", verify=False, **options)


def test_keras_into_a_users_module(tmp_path):
    source = calibrate_keras(nets.in_keras(classes=5))
    result = into(source, "torch", "in_torch", tmp_path / "out")
    module = nets.in_torch(5)
    module.load_state_dict(load_file(tmp_path / "out/model.safetensors"))
    x = noise(12, 10, 3)
    assert_close(run(module, x).softmax(1), source(x))
    notes = " ".join(result.manifest.notes)
    for part in ("Dropout", "'pool'", "returns logits", "'spare'", "flatten order", "epsilon", "bias before a batch"):
        assert part in notes


def test_torch_into_a_users_keras_model(tmp_path):
    source = calibrate_torch(nets.in_torch(4), (3, 12, 10))
    with torch.no_grad():
        source.stem[1].weight[:2] *= torch.tensor([-1.0, 0.0])
        source.stem[1].running_var[2] = 2e-4  # below the target's epsilon
    result = into(source, "keras", "in_keras", tmp_path / "out", input_shape=(3, 12, 10))
    model = nets.in_keras(4)
    model.load_weights(tmp_path / "out/model.weights.h5")
    x = noise(12, 10, 3)
    assert_close(model(x), run(source, x).softmax(1))
    assert all((w.numpy() >= 0).all() for w in model.weights if "variance" in w.name)
    assert "returns probabilities" in " ".join(result.manifest.notes)


def test_the_command_verifies_the_class_and_the_folder_stands_alone(tmp_path, cli):
    calibrate_keras(nets.in_keras()).save(tmp_path / "net.keras")
    out = tmp_path / "out"
    result = cli("convert", tmp_path / "net.keras", "--to", "torch", "--into", f"{NETS}:in_torch", "-o", out)
    assert result.exit_code == 0, result.output
    assert "softmax was passed over" in result.output
    assert json.loads((out / "weightport.json").read_text())["verification"]["passed"] is True
    assert cli("verify", out).exit_code == 0
    script = "import model, sys; print(type(model.load()).__name__, 'weightport' in sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], cwd=out, capture_output=True, text=True)
    assert loaded.stdout == "Net False\n", loaded.stderr


@pytest.mark.parametrize("activation", ["softmax", "log_softmax", None])
def test_a_relu_may_follow_its_pool_and_a_log_softmax_may_end_the_class(tmp_path, activation):
    layers = keras.layers
    body = [layers.Conv2D(4, 3, activation="relu"), layers.MaxPooling2D(), layers.Flatten()]
    source = calibrate_keras(keras.Sequential([keras.Input((8, 6, 3)), *body, layers.Dense(3, activation)]))
    result = weightport.convert(source, "torch", tmp_path / "out", into=f"{NETS}:tutorial")
    assert result.report.passed
    assert ("returns log-probabilities" in " ".join(result.manifest.notes)) == (activation != "log_softmax")
    x = noise(8, 6, 3)
    scores = np.asarray(source(x))
    expected = scores if activation == "softmax" else keras.ops.softmax(scores)
    assert_close(run(runpy.run_path(str(tmp_path / "out/model.py"))["load"](), x).exp(), expected)


def dense_pair(shared=False):
    first = nn.Linear(4, 4)
    return calibrate_torch(nn.Sequential(first, nn.Tanh(), first if shared else nn.Linear(4, 4)), (4,))


@pytest.mark.parametrize(("to", "target"), [("keras", "subclassed"), ("keras", "without_input"), ("torch", "lazy")])
def test_a_target_that_makes_its_weights_when_first_called(tmp_path, to, target):
    source = dense_pair()
    into(source, to, target, tmp_path / "out", input_shape=(4,))
    loaded = runpy.run_path(str(tmp_path / "out/model.py"))["load"]()
    assert_close(run(loaded, noise(4)) if to == "torch" else loaded(noise(4)), run(source, noise(4)))


def test_a_shared_layer_is_written_under_each_name(tmp_path):
    source = dense_pair(shared=True)
    into(source, "torch", "twice", tmp_path / "out", input_shape=(4,))
    assert_close(run(runpy.run_path(str(tmp_path / "out/model.py"))["load"](), noise(4)), run(source, noise(4)))


def test_a_norm_without_a_layer_before_it_takes_scale_and_offset_in_its_statistics(tmp_path):
    source = calibrate_torch(nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 4)), (4,))
    source[0].weight.data.abs_()
    into(source, "torch", "bare_norm", tmp_path / "out", input_shape=(4,))
    assert_close(run(runpy.run_path(str(tmp_path / "out/model.py"))["load"](), noise(4)), run(source, noise(4)))
    source[0].weight.data[0] = -1
    with pytest.raises(WeightportError, match="scale that is not positive"):
        into(source, "torch", "bare_norm", tmp_path / "other", input_shape=(4,))


@pytest.mark.parametrize(
    ("to", "target", "reason"),
    [
        ("torch", "twice", "shares its kernel"),
        ("torch", "without_bias", "has a bias, and the target's '0' has none"),
        ("keras", "twice", "Use --to torch"),
        ("torch", "nothing", "defines no 'nothing'"),
        ("torch", "flat", "Cannot read the target"),
    ],
)
def test_refusals_write_nothing(tmp_path, to, target, reason):
    with pytest.raises(WeightportError, match=reason):
        into(dense_pair(), to, target, tmp_path / "out", input_shape=(4,))
    assert list(tmp_path.iterdir()) == []


def test_a_flatten_that_reaches_the_output_is_refused(tmp_path):
    source = keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Conv2D(2, 1), keras.layers.Flatten()])
    with pytest.raises(WeightportError, match="flattens in another order"):
        into(source, "torch", "flat", tmp_path / "out")


def test_a_package_in_the_working_directory_is_found_from_elsewhere(tmp_path, monkeypatch):
    (tmp_path / "own_package").mkdir()
    (tmp_path / "own_package/nets.py").write_text(NETS.read_text())
    monkeypatch.chdir(tmp_path)
    weightport.convert(dense_pair(True), "torch", "out", into="own_package.nets:twice", input_shape=(4,), verify=False)
    script = "import model; model.load()"
    loaded = subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "out", capture_output=True, text=True)
    assert loaded.returncode == 0, loaded.stderr
