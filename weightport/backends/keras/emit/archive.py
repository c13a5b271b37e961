"""The `.keras` file, written without Keras."""

import io
import json
import tempfile
import zipfile
from collections import Counter
from pathlib import Path
from typing import IO, Any

import numpy as np

from weightport.backends.emitted import slabs
from weightport.backends.keras.emit.functions import Program
from weightport.backends.keras.emit.writer import Operation, Step, Value
from weightport.backends.keras.order import snake_case
from weightport.ir.weights import Weight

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


def _lay_out(program: Program, target: IO[bytes]) -> dict[int, Weight]:
    """Write a `.weights.h5` with a hole for each weight, and return the weights by the offsets of their holes.

    A layer is known by its class and its number among those of that class. h5py's classes take four times as long.
    """
    import h5py
    from h5py import h5a, h5d, h5g, h5p, h5s, h5t

    hole, text, scalar = h5p.create(h5p.DATASET_CREATE), h5py.string_dtype(), h5s.create(h5s.SCALAR)
    hole.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    hole.set_fill_time(h5d.FILL_TIME_NEVER)
    hole.set_obj_track_times(False)
    text_type = h5t.py_create(text, logical=True)

    def variables(parent: Any, name: str) -> Any:
        group = h5g.create(parent, b"vars")
        h5a.create(group, b"name", text_type, scalar).write(np.array(name, text))
        return group

    counts, holes = Counter[str](), {}
    with h5py.File(target, "w") as file:
        variables(file.id, program.name)
        layers = h5g.create(file.id, b"layers")
        for layer in (operation for operation in program.operations if operation.is_layer):
            kind = snake_case(layer.kind)
            key = f"{kind}_{counts[kind]}" if counts[kind] else kind
            group = variables(h5g.create(layers, key.encode()), layer.name)
            counts[kind] += 1
            for position, weight in enumerate(layer.weights.values()):
                dataset = h5d.create(group, b"%d" % position, h5t.IEEE_F32LE, h5s.create_simple(weight.shape), hole)
                holes[dataset.get_offset()] = weight
    return holes


def write_archive(program: Program, path: Path) -> None:
    # HDF5 has to seek while it writes, which a member of a zip cannot. So it writes only the frame around the weights.
    with tempfile.TemporaryFile(dir=path.parent) as frame, zipfile.ZipFile(path, "w") as archive:
        holes = _lay_out(program, frame)
        archive.writestr(zipfile.ZipInfo("metadata.json"), json.dumps({"keras_version": _VERSION}))
        archive.writestr(zipfile.ZipInfo("config.json"), json.dumps(_config(program)))
        member = zipfile.ZipInfo("model.weights.h5")
        member.file_size = frame.seek(0, io.SEEK_END)
        frame.seek(0)
        with archive.open(member, "w") as stored:
            for offset in sorted(holes):
                stored.write(frame.read(offset - frame.tell()))
                frame.seek(sum(map(stored.write, slabs(holes[offset]))), io.SEEK_CUR)
            stored.write(frame.read())
