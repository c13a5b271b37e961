"""Convert whole collections of PyTorch models to Keras, and compare each with its source.

    python -m tools.torch_sweep torchvision|segmenters|transformers|timm [--results FILE] [--seconds N]

Weights are seeded and calibrated, and the Keras model is the `model.keras` that a conversion writes, opened in safe
mode. Results are appended to FILE as they come, and a second run takes up what is missing there.
"""

import argparse
import gc
import json
import random
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from weightport.backends.keras.emit import emit
from weightport.backends.torch.read import read_live
from weightport.sources.calibration import calibrate_torch, sample

LIMIT = 1e-4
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


def measure(module: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    """The largest relative error of any output, and how much the outputs differ between two inputs."""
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
    outputs = zip(expected, found, model.output_layouts, strict=True)
    errors = [np.abs(a.transpose(layout) - np.asarray(b)).max() / np.abs(a).max() for a, b, layout in outputs]
    error, spread = float(np.max(errors)), float(min(np.abs(a[0] - a[1]).max() / np.abs(a).max() for a in expected))
    transposes = sum(node.op.name == "transpose" for node in model.graph.nodes)
    passed = error <= LIMIT and spread > 100 * LIMIT
    return {"passed": passed, "error": error, "spread": spread, "transposes": transposes, "notes": len(model.notes)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("collection", choices=["torchvision", "segmenters", "transformers", "timm"])
    parser.add_argument("--results", type=Path, default=Path("torch-sweep.jsonl"))
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no model after this long")
    parser.add_argument("--seed", type=int, default=0, help="of the draw from timm")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="these models of the collection")
    arguments = parser.parse_args()
    gc.disable()  # collecting once for each model is enough, and much quicker
    deadline = time.monotonic() + arguments.seconds
    lines = arguments.results.read_text().splitlines() if arguments.results.exists() else []
    rows = {row["name"]: row for row in map(json.loads, lines) if row["collection"] == arguments.collection}
    wanted = arguments.only or names(arguments.collection, arguments.seed)
    for name in wanted:
        if name not in rows and time.monotonic() < deadline:
            try:
                result = measure(*create(arguments.collection, name))
            except Exception as error:  # one model's failure is a result, and must not end the sweep
                result = {"passed": False, "failure": f"{type(error).__name__}: {error}"[:600]}
            rows[name] = {"collection": arguments.collection, "name": name, **result}
            with arguments.results.open("a") as file:
                print(json.dumps(rows[name]), file=file)
            print(name, result, flush=True)
            gc.collect()
            gc.freeze()  # what is left is the frameworks' own, and slow to walk through again
    done = [rows[name] for name in wanted if name in rows]
    passed = [row["error"] for row in done if row["passed"]]
    print(f"{len(passed)} passed, {len(done) - len(passed)} failed, {len(wanted) - len(done)} to do")
    print(f"Errors of those that passed: median {np.median(passed or 0):.1e}, largest {max(passed, default=0):.1e}")
    raise SystemExit(len(passed) != len(wanted))


if __name__ == "__main__":
    main()
