"""The PyTorch model of a folder that make_source.py wrote. It needs no weightport, so the peers can use it."""

import json
import runpy

import torch


def build(folder):
    """The untrained module, and the shape of one sample."""
    source = json.loads((folder / "source.json").read_text())
    if not source["stock"]:
        return runpy.run_path(str(folder / "model.py"))["build"](), source["shape"]
    import torchvision

    plain = {"aux_logits": False, "init_weights": False} if source["stock"] in ("inception_v3", "googlenet") else {}
    return torchvision.models.get_model(source["stock"], **plain), source["shape"]


def load(folder):
    module, shape = build(folder)
    module.load_state_dict(torch.load(folder / "model.pth", weights_only=True))
    return module.eval(), shape
