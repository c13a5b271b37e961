"""Checkpoints onto modules and graphs: keys are renamed where that is safe, and every tensor is accounted for."""

from collections import OrderedDict

import numpy as np
import pytest
import torch
from safetensors.torch import save_model
from torch import nn

from tests.backends.torch.read.parity import assert_close, run_torch
from tests.calibration import calibrate_torch, sample
from weightport import ir
from weightport.backends.torch.emit import build
from weightport.backends.torch.read import fit_keys, load_checkpoint, read_weights
from weightport.errors import WeightportError
from weightport.ir.model import Model

SHAPE = (3, 5, 4)
KEYS = ["stem.weight", "block.norm1.weight", "block.norm1.running_mean", "block.0.weight"]


def module():
    layers = {"conv": nn.Conv2d(3, 4, 3), "norm": nn.BatchNorm2d(4), "flatten": nn.Flatten()}
    return nn.Sequential(OrderedDict(**layers, fc1=nn.Linear(24, 7), fc2=nn.Linear(7, 7), fc3=nn.Linear(7, 2)))


def spec(channel_major=True):
    x = (
        ir.input([5, 4, 3])
        | ir.conv2d([3, 3, 3, 4], padding="valid", name="conv")
        | ir.normalisation(1e-5, name="norm")
    )
    x = x | ir.flatten(channel_major=channel_major) | ir.linear(7, name="fc1") | ir.linear(7, name="fc2")
    return Model(ir.network(x | ir.linear(2, name="fc3")))


def into_module(path, droppable=()):
    loaded = module().eval()
    return loaded, load_checkpoint(loaded, path, droppable)


def onto_graph(path, droppable=()):
    model = read_weights(spec(), path, droppable)
    return build(model), model.notes


loaders = pytest.mark.parametrize("load", [into_module, onto_graph])


@pytest.fixture
def source():
    return calibrate_torch(module(), SHAPE)


@pytest.fixture
def save(tmp_path):
    return lambda state: (torch.save(state, tmp_path / "w.pt"), tmp_path / "w.pt")[1]


def assert_same(a, b):
    assert_close(run_torch(a, [sample(SHAPE)]), run_torch(b, [sample(SHAPE)]))


@pytest.mark.parametrize("prefix", ["", "module.", "model.", "_orig_mod.", "module._orig_mod.model.", "net.backbone."])
def test_prefixes_on_either_side(prefix):
    longer = [prefix + key for key in KEYS]
    assert fit_keys(longer, KEYS) == dict(zip(KEYS, longer, strict=True))
    assert fit_keys(KEYS, longer) == dict(zip(longer, KEYS, strict=True))


def test_wrappers_inside_and_names_with_dots():
    saved = ["stem.module.weight", "block.norm.1.weight", "block.norm.1.running_mean", "block.0.weight"]
    assert fit_keys(saved, KEYS) == dict(zip(KEYS, saved, strict=True))


def test_one_prefix_holds_for_all_keys():
    assert fit_keys(["a.x.weight", "a.y.weight", "b.z.weight"], ["x.weight", "y.weight", "z.weight"]).keys() == {
        "x.weight",
        "y.weight",
    }


def test_dense_layers_that_look_alike_are_not_guessed():
    saved = {"conv.weight": (1, 1, 1, 1), "b.weight": (4, 4), "a.weight": (4, 4)}
    assert list(fit_keys(saved, {"conv.weight": (1, 1, 1, 1), "x.weight": (4, 4), "y.weight": (4, 4)})) == [
        "conv.weight"
    ]


@loaders
def test_a_prefixed_checkpoint_without_counters(load, source, save):
    state = {f"module.{key}": value for key, value in source.state_dict().items() if "batches" not in key}
    loaded, notes = load(save({"state_dict": state}))
    assert_same(source, loaded)
    assert notes == ()


@loaders
def test_dense_layers_saved_as_convolutions_under_other_names(load, source, save):
    state = {key.replace("fc", "head.mlp"): value for key, value in source.state_dict().items()}
    state["head.mlp1.weight"] = state["head.mlp1.weight"].view(7, 4, 3, 2)
    state["head.mlp2.weight"] = state["head.mlp2.weight"].view(7, 7, 1, 1)
    loaded, (note,) = load(save(state))
    assert_same(source, loaded)
    assert "'head.mlp1' as 'fc1'" in note


@loaders
def test_one_error_names_all_that_does_not_fit(load, source, save):
    state = source.state_dict() | {"extra.scale": torch.ones(1), "fc3.weight": torch.ones(5, 7)}
    del state["norm.running_var"]
    with pytest.raises(WeightportError) as caught:
        load(save(state))
    assert str(caught.value).splitlines()[1:4] == [
        "  missing from the file: 'norm.running_var'",
        "  left over in the file: 'extra.scale'",
        "  of another shape: 'fc3.weight' is [5, 7], not [2, 7]",
    ]


@loaders
def test_a_head_is_dropped_only_knowingly(load, source, save):
    path = save(source.state_dict() | {"aux.fc.weight": torch.ones(2, 7)})
    assert "'aux'" in load(path, ["aux"])[1][0]
    with pytest.raises(WeightportError, match="left over"):
        load(path, ["au"])


def test_pytorch_flattens_channel_by_channel_whatever_the_spec_does(source, save):
    model = read_weights(spec(channel_major=False), save(source.state_dict()))
    assert_same(source, build(model))
    rows = source.fc1.weight.detach().view(7, 4, 3, 2).permute(2, 3, 1, 0).reshape(24, 7)
    np.testing.assert_array_equal(model.weights["fc1.kernel"], rows)


def test_a_free_parameter_goes_by_its_own_name(save):
    graph = ir.network(ir.mul([ir.input([3]), ir.parameter([3], "gain")]))
    assert read_weights(Model(graph), save({"gain": torch.arange(3.0)})).weights["gain.value"].tolist() == [0, 1, 2]


def test_shared_weights_that_safetensors_stores_once(tmp_path, save):
    def twice():
        return nn.Sequential(*[nn.Linear(2, 2)] * 2)

    source, loaded = twice(), twice()
    save_model(source, tmp_path / "w")
    load_checkpoint(loaded, tmp_path / "w")
    torch.testing.assert_close(loaded.state_dict(), source.state_dict())
    with pytest.raises(WeightportError, match=r"missing from the file: '0\.bias'"):
        load_checkpoint(loaded, save({"0.weight": torch.eye(2)}))
