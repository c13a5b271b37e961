"""make_source.py FRAMEWORK NAME STOCK FOLDER: a model's files, with calibrated weights, saved by its own framework."""

import json
import sys
from pathlib import Path

import weightport
from weightport.sources.calibration import calibrate_keras, calibrate_torch

framework, name, stock, folder = *sys.argv[1:4], Path(sys.argv[4])

if framework == "keras":
    import keras

    model = (
        getattr(keras.applications, stock)(weights=None)
        if stock
        else weightport.load(name, weights="random").to_keras()
    )
    calibrate_keras(model).save(folder / "model.keras")
    model.save_weights(folder / "model.weights.h5")
else:
    import torch
    from safetensors.torch import save_file
    from torch_source import build

    from weightport.backends.torch.emit import emit
    from weightport.sources import load_source

    spec = load_source(name, "torch", with_weights=False)
    if not stock:
        (folder / "model.py").write_text(emit(spec).source)
    height, width, channels = spec.graph[spec.graph.inputs[0]].shape[1:]
    (folder / "source.json").write_text(json.dumps({"stock": stock, "shape": [channels, height, width]}))
    model = calibrate_torch(*build(folder))
    torch.save(model.state_dict(), folder / "model.pth")
    save_file(model.state_dict(), folder / "model.safetensors")
