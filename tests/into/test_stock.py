"""The frameworks' own classes, filled from each other."""

import json
import runpy

import keras
import pytest
import torch
import torchvision
from safetensors.torch import load_file, save_file

from tests.calibration import calibrate_keras, calibrate_torch
from tests.into import nets
from tests.into.test_fit import assert_close, into, noise, run

sweep = pytest.mark.sweep
PAIRS = [pytest.param("vgg16", "VGG16", marks=sweep), pytest.param("densenet121", "DenseNet121", marks=sweep)]


def convert(cli, folder, *arguments):
    result = cli("convert", *arguments, "-o", folder / "out")
    assert result.exit_code == 0, result.output
    assert json.loads((folder / "out/weightport.json").read_text())["verification"]["passed"] is True
    return runpy.run_path(str(folder / "out/model.py"))["load"]()


@pytest.mark.parametrize(("name", "stock"), PAIRS)
def test_keras_into_torchvision(cli, tmp_path, name, stock):
    source = calibrate_keras(getattr(keras.applications, stock)(weights=None, classes=17))
    source.save(tmp_path / "net.keras")
    loaded = convert(cli, tmp_path, tmp_path / "net.keras", "--to", "torch", "--into", f"torchvision.models:{name}")
    module = torchvision.models.get_model(name, num_classes=17)
    module.load_state_dict(load_file(tmp_path / "out/model.safetensors"))
    assert type(loaded) is type(module)
    x = noise(224, 224, 3)
    assert_close(run(module, x).softmax(1), source(x))


@pytest.mark.parametrize(("name", "stock"), PAIRS)
def test_torchvision_into_keras(cli, tmp_path, name, stock):
    source = calibrate_torch(torchvision.models.get_model(name, num_classes=17), (3, 224, 224))
    save_file(source.state_dict(), tmp_path / "net.safetensors")
    options = "--from", "torch", "--weights", tmp_path / "net.safetensors", "--to", "keras"
    loaded = convert(cli, tmp_path, name, *options, "--into", f"keras.applications:{stock}")
    model = getattr(keras.applications, stock)(weights=str(tmp_path / "out/model.weights.h5"), classes=17)
    assert loaded.name == model.name
    x = noise(224, 224, 3)
    assert_close(model(x), run(source, x).softmax(1))


def test_a_converted_model_goes_back_into_its_class_unchanged(cli, tmp_path):
    source = calibrate_torch(torchvision.models.squeezenet1_1(num_classes=7), (3, 224, 224))
    torch.save(source.state_dict(), tmp_path / "net.pth")
    there = "squeezenet1_1", "--weights", tmp_path / "net.pth", "--to", "keras", "-o", tmp_path / "keras"
    back = tmp_path / "keras/model.keras", "--to", "torch", "--into", "torchvision.models:squeezenet1_1"
    for arguments in (there, (*back, "-o", tmp_path / "out")):
        result = cli("convert", *arguments, "--no-verify")
        assert result.exit_code == 0, result.output
    torch.testing.assert_close(load_file(tmp_path / "out/model.safetensors"), source.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("to", ["keras", "torch"])
def test_load_takes_its_weights_from_the_folder_or_from_elsewhere(tmp_path, to):
    source = calibrate_keras(nets.in_keras(classes=5))
    done = into(source, to, f"in_{to}", tmp_path / "out")
    names = runpy.run_path(str(done.folder / "model.py"))
    model, x = names["load"](names["WEIGHTS"].rename(tmp_path / done.manifest.weights_file)), noise(12, 10, 3)
    assert_close(model(x) if to == "keras" else run(model, x).softmax(1), source(x))


STRIDE, POOL = r"its stride is", "its count_padding is"


@pytest.mark.parametrize(
    ("name", "to", "target", "named"),
    [
        ("resnet50", "torch", "torchvision.models:resnet50", ["'layer2.0.conv1'", "(2, 2) in the source and (1, 1)"]),
        pytest.param("resnet50", "keras", "keras.applications:ResNet50", ["conv3_block1_1_conv", STRIDE], marks=sweep),
        pytest.param("inception_v3", "torch", "torchvision.models:inception_v3", ["Mixed_5b", POOL], marks=sweep),
        ("inception_v3", "keras", "keras.applications:InceptionV3", ["avg_pool", "Mixed_5b", POOL]),
    ],
)
def test_the_first_difference_is_named(cli, tmp_path, name, to, target, named):
    source = name, "--from", "torch" if to == "keras" else "keras", "--weights", "random"
    result = cli("convert", *source, "--to", to, "--into", target, "-o", tmp_path / "out", "--no-verify")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert all(part in result.stderr for part in named), result.stderr
