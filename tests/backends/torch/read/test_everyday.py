"""The command on modules as people write them, and on real checkpoints, with its default verification."""

import json
import runpy

import numpy as np
import pytest
import torch

from tests.backends.torch.read import everyday
from tests.backends.torch.read.parity import assert_close, assert_converts, run_torch
from tests.calibration import calibrate_torch, sample


def converted(cli, source, weights, inputs, out):
    """The outputs of the `model.py` that the command writes, in the source's layout."""
    shapes = [part for x in inputs for part in ("--input-shape", ",".join(map(str, x.shape[1:])))]
    result = cli("convert", source, "--weights", weights, *shapes, "--to", "keras", "-o", out)
    assert result.exit_code == 0, result.stderr
    manifest = json.loads((out / "weightport.json").read_text())
    assert manifest["verification"]["passed"] is True
    inputs = [x.transpose(entry["transpose"]) for x, entry in zip(inputs, manifest["inputs"], strict=True)]
    outputs = runpy.run_path(str(out / "model.py"))["load"]()(inputs if len(inputs) > 1 else inputs[0])
    outputs = zip(outputs if isinstance(outputs, list) else [outputs], manifest["outputs"], strict=True)
    return [np.asarray(y).transpose(np.argsort(entry["transpose"])) for y, entry in outputs]


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize(
    "kind",
    [pytest.param(kind, marks=[pytest.mark.sweep] * (kind is not everyday.Lazy)) for kind in everyday.SHAPES],
)
def test_the_command_on_a_module(kind, cli, tmp_path):
    module, shapes = kind().eval(), everyday.SHAPES[kind]
    inputs = [sample(shape, batch=3, seed=20 + index) for index, shape in enumerate(shapes)]
    run_torch(module, inputs)
    torch.save({"epoch": 3, "state_dict": calibrate_torch(module, *shapes).state_dict()}, tmp_path / "best.pth")
    found = converted(cli, f"{everyday.__file__}:{kind.__name__}", tmp_path / "best.pth", inputs, tmp_path / "out")
    assert_close(run_torch(module, inputs), found)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["torch-inception-lightning", "torch-mtcnn-onet", "torch-resnet20"])
def test_the_command_on_a_real_checkpoint(corpus, name, cli, tmp_path):
    folder = corpus / name
    case, saved = json.loads((folder / "case.json").read_text()), np.load(folder / "expected.npz")
    found = converted(cli, folder / case["model"], folder / case["weights"], [saved["input_0"]], tmp_path / "out")
    assert_close([saved[f"output_{index}"] for index in range(len(saved) - 1)], found)


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize("kind", [kind for kind in everyday.SHAPES if kind is not everyday.Lazy])
def test_a_live_module(kind):
    assert_converts(kind(), *everyday.SHAPES[kind])
