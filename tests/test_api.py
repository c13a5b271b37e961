import os
from pathlib import Path

import numpy as np
import pytest

import weightport
from tests.tiny import tiny, weighted
from weightport import WeightportError
from weightport.ir import activation, input, linear, network


def test_a_loaded_model_has_its_graph_and_weights_and_builds_in_both_frameworks(tiny_files):
    import torch

    model = weightport.load(tiny_files["keras"])
    assert isinstance(model, weightport.Model) and isinstance(model.graph, weightport.ir.Graph)
    assert {key: array.shape for key, array in model.weights.items()} == model.graph.weight_shapes
    x = np.random.default_rng(0).normal(size=(2, 10, 8, 3)).astype("float32")
    from_torch = model.to_torch()(torch.from_numpy(x).permute(0, 3, 1, 2)).detach()
    np.testing.assert_allclose(from_torch, model.to_keras().predict_on_batch(x), atol=1e-6)


def test_weights_refuse_an_edit_that_would_be_lost_or_reach_the_source(tiny_files):
    import torch

    module = torch.nn.Linear(2, 2)
    for model in (weightport.load(tiny_files["keras"]), weightport.load(module, input_shape=(2,))):
        for array in model.weights.values():
            with pytest.raises(ValueError, match="read-only"):
                array[...] = 3


@pytest.mark.parametrize(("name", "expected"), [("sequential_3", "Network"), ("model_zoo_net", "ModelZooNet")])
def test_a_module_is_named_after_its_model_unless_keras_chose_the_name(name, expected):
    assert type(weightport.load(weighted(network(input([2]) | linear(2), name))).to_torch()).__name__ == expected


def test_verify_takes_the_source_in_any_form_and_can_fail(tiny_files):
    import keras

    live, model = keras.saving.load_model(tiny_files["keras"]), weightport.load(tiny_files["keras"])
    module = model.to_torch()
    assert all(weightport.verify(source, module).passed for source in (live, model, str(tiny_files["keras"])))
    next(module.parameters()).data[0] *= 1.1
    assert weightport.verify(live, module).passed is False


def test_a_module_gets_its_input_shape_from_the_inputs_or_from_its_counterpart():
    import torch

    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3), torch.nn.Flatten(), torch.nn.Linear(24, 3))
    net = weightport.load(module, input_shape=(3, 6, 5)).to_keras()
    assert weightport.verify(module, net).passed
    assert weightport.verify(module, net, inputs=torch.randn(4, 3, 6, 5)).passed
    with pytest.raises(WeightportError, match=r"input.shape"):
        weightport.load(module)


def test_a_conversion_serves_as_its_path_and_is_silent(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    done = weightport.convert(weighted(tiny()), to="keras", verify=False)
    assert (Path(done), done.report, capsys.readouterr()) == (tmp_path / "tiny-keras", None, ("", ""))
    with pytest.raises(WeightportError, match="object in memory"):
        weightport.verify(done)


def test_a_name_in_a_model_cannot_steer_the_default_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weightport.convert(network(input([2]) | activation("relu"), "../../up\n"), to="torch", verify=False)
    assert os.listdir() == ["_.._up_-torch"]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: weightport.load(42),
        lambda: weightport.load("lenet", framework="pytorch"),
        lambda: weightport.load("lenet", input_shape=(None, 28, 28, 1)),
        lambda: weightport.load("lenet", input_shape="28,28,1"),
        lambda: weightport.load(weighted(tiny()), weights="random"),
        lambda: weightport.load("lenet", weights={"conv1.bias": np.zeros(32)}),
        lambda: weightport.convert("lenet", to="torch", into=tiny),
        lambda: weightport.convert("lenet", to="onnx"),
        lambda: weightport.convert("lenet", to="torch", device="gpu"),
        lambda: weightport.verify(weighted(tiny())),
        lambda: weightport.verify(weighted(tiny()), "not a model"),
    ],
)
def test_a_wrong_argument_is_a_weightport_error(mistake):
    with pytest.raises(WeightportError):
        mistake()
