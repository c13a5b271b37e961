"""Open model and weight files with Keras' own loaders, so that a fault in our reader cannot cancel out."""

import importlib
import json
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import h5py

from weightport.backends.keras.engines import override
from weightport.errors import WeightportError


def _refuse_code(*args: Any, **kwargs: Any) -> NoReturn:
    raise WeightportError("the file holds compiled Python code, which is never run")


def _import_keras_only(name: str) -> ModuleType:
    if name.partition(".")[0] not in ("keras", "tf_keras"):
        raise WeightportError(f"the file names the module {name!r}, which is never imported")
    return importlib.import_module(name)


@contextmanager
def _as_data(package: str) -> Iterator[None]:
    """Keras also builds initialisers and the like, which our reader passes over, and Keras 2 trusts what they name."""
    bytecode = "python_utils" if package == "keras" else "generic_utils"
    with ExitStack() as restore:
        override(importlib.import_module(f"{package}.src.utils.{bytecode}"), "func_load", _refuse_code, restore)
        serialisation = importlib.import_module(f"{package}.src.saving.serialization_lib")
        override(serialisation, "importlib", SimpleNamespace(import_module=_import_keras_only), restore)
        yield


@contextmanager
def _properly_named(path: Path) -> Iterator[str]:
    """Keras goes by a file's suffix, and we go by its content."""
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            backend = file.attrs.get("backend")
            legacy = any(key in file.attrs for key in ("model_config", "layer_names", "layer_names0"))
        if backend in ("theano", b"theano"):
            raise WeightportError("Theano wrote the file, and no current Keras flips its kernels")
        suffix = ".h5" if legacy else ".weights.h5"
    elif zipfile.is_zipfile(path):
        suffix = ".keras"
    else:  # an unzipped model, or the index of several shards
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, f"model{suffix}")
        link.symlink_to(path.absolute())
        yield str(link)


def _layers_of_applications() -> dict[str, Any]:
    from keras.src.applications.convnext import LayerScale, StochasticDepth
    from keras.src.applications.inception_resnet_v2 import CustomScaleLayer

    return {layer.__name__: layer for layer in (LayerScale, StochasticDepth, CustomScaleLayer)}


def _architecture(path: Path) -> str:
    data = json.loads(path.read_bytes())
    if isinstance(data, list) or "class_name" not in data:  # a bare `get_config()`
        data = {"class_name": "Model" if "input_layers" in data else "Sequential", "config": data}
    return json.dumps(data)


def load_weights(model: Any, path: Path) -> None:
    if path.is_dir():
        path /= "model.weights.h5"
    with ExitStack() as stack:
        if zipfile.is_zipfile(path):  # Keras would read it anew from its start for every layer
            archive = stack.enter_context(zipfile.ZipFile(path))
            path = Path(archive.extract("model.weights.h5", stack.enter_context(tempfile.TemporaryDirectory())))
        model.load_weights(stack.enter_context(_properly_named(path)))


def open_file(package: str, path: Path, weights: Path | None) -> tuple[Any, str]:
    """A saved model, or an architecture with its weights, and the name of the function that opened it."""
    keras = importlib.import_module(package)
    known = _layers_of_applications() if package == "keras" else {}
    with _as_data(package):
        if path.is_dir() or h5py.is_hdf5(path) or zipfile.is_zipfile(path):
            with _properly_named(path) as name:
                model, loader = keras.models.load_model(name, known, compile=False, safe_mode=True), "load_model"
        else:
            model, loader = keras.models.model_from_json(_architecture(path), known), "model_from_json"
    if weights and weights != path:
        load_weights(model, weights)
    return model, f"{package}.models.{loader}"
