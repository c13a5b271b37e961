"""Convert whole collections of PyTorch models to Keras, and compare each with its source.

    python -m tools.torch_sweep torchvision|segmenters|transformers|timm [--results FILE] [--seconds N]

Weights are seeded and calibrated, and the Keras model is the `model.keras` that a conversion writes, opened in safe
mode. Results are appended to FILE as they come, and a second run takes up what is missing there.
"""

import gc
import random
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from tools.sweeping import Result, compared, sweep, sweep_parser
from weightport.backends.keras.emit import emit
from weightport.backends.torch.read import read_live
from weightport.ir.shapes import invert
from weightport.sources.calibration import calibrate_torch, sample

SIZE = 96
_TRANSFORMERS = ("vit_", "swin_", "maxvit_")
_TIMM_COUNT, _TIMM_TRIES, _TIMM_PARAMETERS = 40, 4, 30e6


def _without_initialisers() -> Any:
    """They take longer than a conversion, and calibration replaces every parameter."""
    import torch

    class WithoutInitialisers(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if re.fullmatch("[a-z].*_", getattr(function, "__name__", "")):
                tensor = args[0] if args else kwargs["tensor"]
                if isinstance(tensor, torch.nn.Parameter) or tensor.is_meta:
                    return tensor
            return function(*args, **(kwargs or {}))

    return WithoutInitialisers()


def _is_small_cnn(name: str) -> bool:
    import timm
    import torch

    with torch.device("meta"), _without_initialisers():
        module = timm.create_model(name)
    kinds = [type(layer).__name__ for layer in module.modules()]
    windows = sum(isinstance(layer, torch.nn.Conv2d) and max(layer.kernel_size) > 1 for layer in module.modules())
    attends = any("Attention" in kind or "Attn" in kind for kind in kinds)
    return windows >= 5 and not attends and sum(p.numel() for p in module.parameters()) < _TIMM_PARAMETERS


def _draw_timm(seed: int) -> Iterator[str]:
    """A CNN from each of timm's families that has one, in random order."""
    import timm

    rng = random.Random(seed)
    for family in rng.sample(timm.list_modules(), len(timm.list_modules())):
        names = timm.list_models(module=family)
        if name := next(filter(_is_small_cnn, rng.sample(names, min(len(names), _TIMM_TRIES))), None):
            yield name


def names(collection: str, seed: int = 0) -> list[str]:
    from torchvision import models

    if collection == "timm":
        return [name for name, _ in zip(_draw_timm(seed), range(_TIMM_COUNT), strict=False)]
    if collection == "transformers":
        return ["vit_b_16", "swin_t", "swin_v2_t", "maxvit_t"]
    if collection == "segmenters":
        return list(models.list_models(models.segmentation))
    return [name for name in models.list_models(models) if not name.startswith(_TRANSFORMERS)]


def create(collection: str, name: str) -> tuple[Any, tuple[int, ...]]:
    """A model and the shape to run it at: a small one, unless it takes one size only."""
    from torchvision import models

    if collection == "timm":
        import timm

        with _without_initialisers():
            module = timm.create_model(name)
        settings = module.pretrained_cfg
        return module, settings["input_size"] if settings.get("fixed_input_size") else (3, 128, 128)
    options: dict[str, Any] = {"weights_backbone": None, "aux_loss": True} if collection == "segmenters" else {}
    if name.startswith("lraspp"):
        del options["aux_loss"]
    if name in ("googlenet", "inception_v3"):
        options = {"init_weights": False, "transform_input": True}
    size = 224 if collection == "transformers" else SIZE
    with _without_initialisers():
        return models.get_model(name, **options), (3, size, size)


def measure(module: Any, shape: tuple[int, ...]) -> Result:
    import keras
    import torch
    from torch.utils._pytree import tree_leaves

    model = read_live(calibrate_torch(module, shape), [shape])
    x = sample(shape, batch=2, seed=7)
    with torch.no_grad():
        expected = [y.numpy() for y in tree_leaves(module(torch.tensor(x)))]
    blank = mock.patch.object(keras.initializers.VarianceScaling, "__call__", keras.initializers.Zeros.__call__)
    with tempfile.TemporaryDirectory() as folder, blank:  # Keras too would draw weights only to replace them
        emit(model).write(Path(folder))
        net = keras.saving.load_model(Path(folder) / "model.keras")
    found = keras.tree.flatten(net(x.transpose(model.input_layouts[0]), training=False))
    found = [np.asarray(y).transpose(invert(layout)) for y, layout in zip(found, model.output_layouts, strict=True)]
    transposes = sum(node.op.name == "transpose" for node in model.graph.nodes)
    return compared(expected, found) | {"transposes": transposes, "notes": len(model.notes)}


def main() -> None:
    parser = sweep_parser(__doc__, "torch-sweep.jsonl")
    parser.add_argument("collection", choices=["torchvision", "segmenters", "transformers", "timm"])
    parser.add_argument("--seed", type=int, default=0, help="of the draw from timm")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="these models of the collection")
    given = parser.parse_args()
    gc.disable()  # collecting once for each model is enough, and much quicker
    wanted = given.only or names(given.collection, given.seed)
    sweep(wanted, lambda name: measure(*create(given.collection, name)), given, collection=given.collection)


if __name__ == "__main__":
    main()
