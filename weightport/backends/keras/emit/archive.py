"""The `.keras` file, written without Keras."""

import json
import shutil
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from weightport.backends.emitted import slabs
from weightport.backends.keras.emit.functions import Program
from weightport.backends.keras.emit.writer import Operation, Step, Value
from weightport.backends.keras.order import snake_case

_VERSION = "3.16.0"  # the release whose layers and config keys are used
_SPATIAL = ("Conv", "Pooling", "Flatten", "Resizing", "Padding", "Cropping", "SpatialDropout", "UpSampling")
_WITHOUT_FORMAT = ("Cropping1D", "SpatialDropout1D", "UpSampling1D")


def _reference(step: Step) -> list[Any]:
    return [step.operation.name, step.number, 0]


def _argument(argument: Any) -> Any:
    def tagged(tag: str, **config: Any) -> dict[str, Any]:
        return {"class_name": f"__{tag}__", "config": config}

    if isinstance(argument, Value) and argument.step:
        return tagged("keras_tensor", shape=argument.shape, dtype="float32", keras_history=_reference(argument.step))
    if isinstance(argument, np.ndarray):
        return tagged("numpy", value=argument.tolist(), dtype="float32" if argument.dtype.kind == "f" else "int32")
    if isinstance(argument, slice):
        return tagged("slice", start=argument.start, stop=argument.stop, step=argument.step)
    return list(map(_argument, argument)) if isinstance(argument, list | tuple) else argument


def _entry(operation: Operation) -> dict[str, Any]:
    kind, config = operation.kind, {"name": operation.name, **operation.config}
    if operation.is_layer:
        config["dtype"] = "float32"
    # Left out, the layout would be the one in the reader's own keras.json.
    if any(part in kind for part in _SPATIAL) and kind not in _WITHOUT_FORMAT:
        config["data_format"] = "channels_last"
    return {
        "module": operation.module,
        "class_name": kind,
        "config": config,
        "registered_name": None if operation.is_layer else kind,
        "name": operation.name,
        "inbound_nodes": [
            {"args": _argument(s.arguments), "kwargs": s.keywords} for s in operation.steps if s.arguments
        ],
    }


def _config(program: Program) -> dict[str, Any]:
    ends = {"input_layers": program.inputs, "output_layers": program.outputs}
    config = {"name": program.name, "trainable": True, "layers": list(map(_entry, program.operations))}
    config |= {key: list(map(_reference, s)) if len(s) > 1 else _reference(s[0]) for key, s in ends.items()}
    return {
        "module": "keras.src.models.functional",
        "class_name": "Functional",
        "config": config,
        "registered_name": "Functional",
        "build_config": {"input_shape": None},
    }


def write_h5(name: str, layers: Iterable[Operation], target: IO[bytes]) -> None:
    """A `.weights.h5`, in which a layer is known by its class and its number among those of that class."""
    import h5py

    counts = Counter[str]()
    with h5py.File(target, "w") as file:
        file.create_group("vars").attrs["name"] = name
        for layer in layers:
            kind = snake_case(layer.kind)
            group = file.create_group(f"layers/{kind}{f'_{counts[kind]}' if counts[kind] else ''}/vars")
            group.attrs["name"] = layer.name
            counts[kind] += 1
            for position, weight in enumerate(layer.weights.values()):
                dataset, row = group.create_dataset(str(position), weight.shape, "<f4"), 0
                for slab in slabs(weight):
                    dataset[row : (row := row + len(slab))] = slab


def write_archive(program: Program, path: Path) -> None:
    # HDF5 has to seek while it writes, which a member of a zip cannot.
    with tempfile.TemporaryFile(dir=path.parent) as weights, zipfile.ZipFile(path, "w") as archive:
        write_h5(program.name, (operation for operation in program.operations if operation.is_layer), weights)
        archive.writestr(zipfile.ZipInfo("metadata.json"), json.dumps({"keras_version": _VERSION}))
        archive.writestr(zipfile.ZipInfo("config.json"), json.dumps(_config(program)))
        member = zipfile.ZipInfo("model.weights.h5")
        member.file_size = weights.seek(0, 2)
        weights.seek(0)
        with archive.open(member, "w") as stored:
            shutil.copyfileobj(weights, stored, 2**20)
