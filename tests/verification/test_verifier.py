"""Each kind of source in its own framework, each Keras backend, and the devices."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

import weightport
from tests.verification.nets import keras_net
from weightport.verification import verify_folder

torch = pytest.importorskip("torch")


def unverified(source, to, tmp_path, **options):
    return weightport.convert(source, to, tmp_path / "out", verify=False, **options).folder


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_keras_on_another_backend(backend, tmp_path, monkeypatch):
    pytest.importorskip(backend)
    keras_net(pytest.importorskip("keras")).save(tmp_path / "net.keras")
    monkeypatch.setenv("KERAS_BACKEND", backend)
    report = verify_folder(unverified(tmp_path / "net.keras", "torch", tmp_path), float64=True, gradients=True)
    assert report and report.float64.error < 1e-12, report
    assert report.source.engine.backend.startswith(backend)


def test_a_backend_that_cannot_verify_is_bad_usage_and_no_verdict(tmp_path, monkeypatch, tiny_files, cli):
    monkeypatch.setenv("KERAS_BACKEND", "numpy")
    done = cli("convert", tiny_files["keras"], "--to", "torch", "-o", tmp_path / "out")
    assert done.exit_code == 2 and "Set KERAS_BACKEND" in done.stderr


def test_a_keras_2_file_is_opened_by_keras_2_whatever_its_suffix(tmp_path):
    keras_net(pytest.importorskip("tf_keras")).save(tmp_path / "net.h5")
    source = (tmp_path / "net.h5").rename(tmp_path / "réseau 1.KERAS")
    report = verify_folder(unverified(source, "torch", tmp_path), device=None, float64=True, gradients=True)
    assert report and report.float64.error < 1e-12, report
    assert report.source.engine.framework == "tf_keras" and len(report.float32.layers) >= 5


def test_keras_2_runs_channels_first_on_a_cpu(tmp_path):
    keras, first = pytest.importorskip("tf_keras"), {"data_format": "channels_first"}
    layers = [keras.layers.Conv2D(4, 3, activation="relu", **first), keras.layers.MaxPooling2D(**first)]
    keras.Sequential([keras.Input((3, 8, 8)), *layers]).save(tmp_path / "net.h5")
    assert verify_folder(unverified(tmp_path / "net.h5", "torch", tmp_path), device=None, float64=True)


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_a_module_that_a_file_names_is_not_imported_by_the_reference_either(package, tmp_path, monkeypatch):
    from weightport.backends.keras.reference import open_file

    keras = pytest.importorskip(package)
    keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]).save(tmp_path / "good.keras")
    (tmp_path / "named_in_a_file.py").write_text("class Mine: pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    with zipfile.ZipFile(tmp_path / "good.keras") as good, zipfile.ZipFile(tmp_path / "bad.keras", "w") as bad:
        config = json.loads(good.read("config.json"))
        layer = config["config"]["layers"][1]["config"]
        named = layer["kernel_initializer"] if package == "keras" else config  # Keras 2 looks initialisers up by name
        named.update(module="named_in_a_file", class_name="Mine", registered_name="Mine")
        for name in good.namelist():
            bad.writestr(name, json.dumps(config) if name == "config.json" else good.read(name))
    with pytest.raises(Exception, match="named_in_a_file"):
        open_file(package, tmp_path / "bad.keras", None)
    assert "named_in_a_file" not in sys.modules


def test_a_spec_is_compared_with_its_stock_class(tmp_path):
    folder = unverified(
        "squeezenet1_1", "keras", tmp_path, weights="random", settings={"input_size": 64, "classes": 10}
    )
    report = verify_folder(folder, device=None)
    assert report and report.source.origin == "torchvision.models:squeezenet1_1" and len(report.float32.layers) > 26
    assert "renames entries" in report.source.notes[0]


@pytest.mark.parametrize("to", ["keras", "torch"])
def test_a_spec_without_one_is_compared_with_its_twin_in_the_other_framework(to, tmp_path):
    report = verify_folder(
        unverified("lenet", to, tmp_path, framework=to, weights="random"), device=None, gradients=True
    )
    assert report and "no stock class" in report.source.origin
    assert report.source.engine.framework != report.converted.engine.framework == to


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("to", ["keras", "torch"])
def test_cuda_never_falls_back_to_the_cpu(to, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    with pytest.raises(weightport.WeightportError, match="finds no CUDA device") as caught:
        weightport.convert("lenet", to, tmp_path / "out", weights="random", device="cuda")
    assert not isinstance(caught.value, weightport.VerificationError) and not (tmp_path / "out").exists()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_gpu_tool_prints_its_table_without_tensorflow_or_a_download(device, tmp_path):
    for package in ("tensorflow", "huggingface_hub", "pooch"):
        (tmp_path / f"{package}.py").write_text("raise ImportError")
    environment = {key: value for key, value in os.environ.items() if key != "KERAS_BACKEND"}
    command = [sys.executable, "-m", "tools.gpu_parity", "--device", device, "lenet", "lenet5"]
    done = subprocess.run(command, env=environment | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("| `lenet") == 4 and f", {device}" in done.stdout
