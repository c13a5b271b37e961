"""A model file as the source. Its content tells what it is, never its extension."""

import shlex
from dataclasses import replace
from pathlib import Path

from weightport import manifest
from weightport.backends.keras import read as keras
from weightport.errors import WeightportError
from weightport.ir.model import Model
from weightport.sources.request import Request

_SOURCES = "a Keras file (.keras, .h5 or architecture .json), a name from `weightport list`, or file.py:callable"


def load_file(path: Path, request: Request) -> Model:
    if (path / manifest.NAME).is_file():
        return _converted(path, request)
    kind = keras.sniff(path)
    if kind not in ("model", "architecture"):
        raise WeightportError(_why_not(path, kind == "weights"))
    request.expect("keras", str(path))
    request.refuse("a model file", "settings")
    if kind == "architecture" and request.with_weights and not request.weights:
        raise WeightportError(f"{path} is an architecture without weights. Add --weights FILE, or --weights random.")
    found = request.resolve()
    model = request.record(keras.read_file(path, found.path if found else None, request.input_shapes), found)
    if request.weights == "random" and request.with_weights:
        from weightport.sources.random import calibrated

        # No Keras loader can come to these weights, so from here on the file is a definition like any other.
        model = calibrated(replace(model, stored={}, source=replace(model.source, kind="spec")))
    return model


def _converted(folder: Path, request: Request) -> Model:
    found = manifest.read_manifest(folder)
    if not request.with_weights:
        return Model(found.graph)
    source = folder / "model.keras" if found.weights_file == "model.keras" else f"{folder / 'model.py'}:load"
    shapes = [",".join(str(size or "SIZE") for size in port.shape[1:]) for port in found.inputs]
    options = "".join(f" --input-shape {shape}" for shape in shapes if found.framework == "torch")
    raise WeightportError(f"{folder} is a converted folder. Name the model in it: {shlex.quote(str(source))}{options}")


def _why_not(path: Path, keras_weights: bool) -> str:
    from weightport.backends.torch import read as torch

    if keras_weights or torch.sniff(path):
        return _weights_alone(path, keras_weights)
    if path.suffix.lower() == ".py":
        return f"{path} is Python code. Name the function or class that returns the model: {path}:NAME"
    if (path / "saved_model.pb").exists() or path.name == "saved_model.pb":
        return f"{path} is a TensorFlow SavedModel. Load it with tf_keras, and save it as .h5 or .keras."
    return f"{path} is not a model that weightport reads, or it is cut short. Give {_SOURCES}."


def _weights_alone(path: Path, from_keras: bool) -> str:
    from weightport.sources.zoo import networks_fitting

    framework, weights = "keras" if from_keras else "torch", f"--weights {shlex.quote(str(path))}"
    start = f"{path} holds weights, but no architecture."
    if names := networks_fitting(path):
        return f"{start} They fit {' and '.join(names)}, so give as the source: {names[0]} --from {framework} {weights}"
    definition = "model.json" if from_keras else "file.py:MyNet --input-shape 3,224,224"
    return f"{start} Give what defines the network as the source: {definition} {weights}"
