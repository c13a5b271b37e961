"""Whole networks: real checkpoints, and a cross-section of what `tools/torch_sweep.py` covers."""

import json
import runpy

import numpy as np
import pytest

from tests.backends.torch.read.parity import assert_close, op_names, run_converted
from tools import torch_sweep
from weightport.backends.torch.read import load_checkpoint, read_live


@pytest.mark.parametrize("name", ["torch-inception-lightning", "torch-mtcnn-onet", "torch-resnet20"])
def test_real_checkpoint(corpus, name):
    folder = corpus / name
    case, saved = json.loads((folder / "case.json").read_text()), np.load(folder / "expected.npz")
    module = runpy.run_path(str(folder / "net.py"))["build"]()
    assert load_checkpoint(module, folder / case["weights"]) == ()
    model = read_live(module, [case["input_shape"]])
    assert "transpose" not in op_names(model)
    expected = [saved[f"output_{index}"] for index in range(len(saved) - 1)]
    for framework in ("keras", "torch"):
        assert_close(expected, run_converted(model, framework, [saved["input_0"]])[1])


@pytest.mark.parametrize(
    ("collection", "name", "transposes"),
    [
        ("torchvision", "squeezenet1_0", 0),
        ("torchvision", "shufflenet_v2_x0_5", 16),
        ("segmenters", "lraspp_mobilenet_v3_large", 0),
        ("timm", "convnextv2_atto", 0),
        ("timm", "tf_mixnet_s", 0),
        ("timm", "hgnetv2_b0", 0),
    ],
)
def test_network(collection, name, transposes):
    result = torch_sweep.measure(*torch_sweep.create(collection, name))
    assert result["passed"], result
    assert result["transposes"] == transposes
