"""Open Keras' files, telling them apart by content, since suffixes mislead."""

import json
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from weightport.backends.keras.read import hdf5
from weightport.backends.keras.read.hdf5 import Span, damaged, text
from weightport.backends.keras.read.stores import LAYER_GROUPS, Store, grouped, listed
from weightport.errors import WeightportError
from weightport.ir.weights import Weight
from weightport.limits import MAX_CONFIG_BYTES, MAX_WEIGHT_VALUES, check_limit

Kind = Literal["model", "weights", "architecture"]
_CONFIG, _METADATA, _WEIGHTS, _SHARDS = "config.json", "metadata.json", "model.weights.h5", "model.weights.json"
_JSON_OPENINGS = (b"{", b'"{', b"[{", b"[\n", b"[\r")
_FACTS = ("keras_version", "backend")


@dataclass(frozen=True)
class Saved:
    """What a file holds. `version` and `backend` are those of the Keras that wrote it, where it says."""

    config: dict[str, Any] | None = None
    store: Store | None = None
    version: str | None = None
    backend: str | None = None


def _container(path: Path) -> Literal["folder", "zip", "hdf5", "json"] | None:
    if path.is_dir():
        return "folder" if (path / _CONFIG).is_file() and (path / _METADATA).is_file() else None
    if not path.is_file():
        return None
    with path.open("rb") as file:
        head = file.read(4096)
    if head.startswith(hdf5.SIGNATURE):
        return "hdf5"
    if head.startswith(b"PK\x03\x04"):
        # PyTorch's checkpoints are archives too. The first member's name still tells in a truncated one.
        if head[30:].startswith((_METADATA.encode(), _CONFIG.encode())):
            return "zip"
        if not zipfile.is_zipfile(path):
            return None
        with _archive(path) as archive:
            return "zip" if _CONFIG in archive.namelist() else None
    # A safetensors file can open with a brace as well, but as part of a length.
    return "json" if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(_JSON_OPENINGS) and b"\0" not in head else None


def sniff(path: Path | str) -> Kind | None:
    """What a Keras file holds, or None for any other file. A damaged Keras file is an error."""
    path = Path(path)
    container = _container(path)
    if container == "hdf5":
        with hdf5.opened(Span.of(path)) as file:
            if "model_config" in file.attrs:
                return "model"
            return "weights" if _is_listed(file) or set(file) & {*LAYER_GROUPS, "vars", "model_weights"} else None
    if container == "json":
        data = _json(_bytes(path), str(path))
        return "weights" if "weight_map" in data else "architecture" if _is_config(data) else None
    return "model" if container else None


def open_saved(path: Path | str) -> Saved:
    path = Path(path)
    container = _container(path)
    if container == "hdf5":
        return _open_hdf5(Span.of(path))
    if container == "zip":
        return _open_archive(path)
    if container == "folder":
        weights = open_saved(_beside(path, _WEIGHTS if (path / _WEIGHTS).exists() else _SHARDS))
        config, metadata = (_json(_bytes(_beside(path, name)), str(path / name)) for name in (_CONFIG, _METADATA))
        return Saved(config, weights.store, _word(metadata, "keras_version"))
    if container == "json":
        data = _json(_bytes(path), str(path))
        if "weight_map" in data:
            return Saved(store=_open_shards(path, data["weight_map"]))
        if _is_config(data):
            return Saved(data, None, _word(data, "keras_version"), _word(data, "backend"))
    raise WeightportError(f"{path} is not a Keras file. Give a `.keras`, `.h5`, `.weights.h5` or architecture `.json`.")


def _is_config(data: dict[str, Any]) -> bool:
    return "layers" in data or {"class_name", "config"} <= data.keys()


def _is_listed(group: Any) -> bool:
    return "layer_names" in group.attrs or "layer_names0" in group.attrs


def _word(data: Any, key: str) -> str | None:
    return str(data[key])[:40] if key in data else None


def _bytes(path: Path) -> bytes:
    check_limit(f"The size of {path}", path.stat().st_size, MAX_CONFIG_BYTES)
    return path.read_bytes()


def _json(source: str | bytes, shown: str) -> dict[str, Any]:
    try:
        data = json.loads(source)
        if isinstance(data, str):  # `json.dump(model.to_json(), file)` is a common slip
            data = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise damaged(shown, f"its JSON does not parse ({error})") from None
    if isinstance(data, list):  # up to Keras 2.2, a Sequential's `get_config()`
        return {"layers": data} if data and isinstance(data[0], dict) and "class_name" in data[0] else {}
    if not isinstance(data, dict):
        raise damaged(shown, "its JSON is not an object")
    return data


def _beside(folder: Path, name: object) -> Path:
    """A file that another one names, which has to lie in the same folder."""
    if not isinstance(name, str) or name not in {entry.name for entry in folder.iterdir() if entry.is_file()}:
        raise WeightportError(f"{folder} should hold a file named {name!r:.80}. Keep a model's files in one folder.")
    return folder / name


def _open_hdf5(span: Span, named: bool = False) -> Saved:
    with hdf5.opened(span) as file:
        found = hdf5.tensors(file, span)
        config = None if (source := text(file, "", "model_config")) is None else _json(source, span.shown)
        prefix = "model_weights/" if "model_weights" in file else ""
        version, backend = ((text(file, prefix, key) or text(file, "", key) or "")[:40] or None for key in _FACTS)
        if prefix or _is_listed(file):
            layers = listed(file, prefix, found, span.shown)
            return Saved(config, layers, version, backend or layers.keras_1_backend)
        store = grouped(found.items(), span.shown)
        for group in store.filled() if named else ():
            group.name = text(file, f"{group.path}/vars", "name")
        return Saved(config, store, version, backend)


def _open_shards(path: Path, weight_map: object) -> Store:
    if not isinstance(weight_map, dict):
        raise damaged(str(path), "its `weight_map` is not an object")
    names = [name for entry in weight_map.values() for name in (entry if isinstance(entry, list) else [entry])]
    found: dict[str, Weight] = {}
    for name in dict.fromkeys(map(str, names)):
        span = Span.of(_beside(path.parent, name))
        with hdf5.opened(span) as file:
            found |= hdf5.tensors(file, span)
    return grouped(found.items(), str(path))


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, KeyError, RuntimeError, ValueError) as error:
        raise damaged(str(path), error) from None


def _open_archive(path: Path) -> Saved:
    """Members are looked up by their fixed names, and none is ever written to a path that the archive gives."""
    with _archive(path) as archive:

        def load(name: str) -> dict[str, Any]:
            check_limit(f"The size of {name} in {path}", archive.getinfo(name).file_size, MAX_CONFIG_BYTES)
            with archive.open(name) as file:
                return _json(file.read(MAX_CONFIG_BYTES), str(path))

        config = load(_CONFIG)
        version = _word(load(_METADATA), "keras_version") if _METADATA in archive.namelist() else None
        span = _member(archive, archive.getinfo(_WEIGHTS), path)
    return replace(_open_hdf5(span, named=True), config=config, version=version)


def _member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> Span:
    with archive.open(member) as packed:  # which checks the member's header
        if member.compress_type == zipfile.ZIP_STORED:
            with path.open("rb") as file:
                file.seek(member.header_offset + 26)
                start = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
            return Span.of(path, start=start, size=min(member.file_size, path.stat().st_size - start))
        limit = min(4 * MAX_WEIGHT_VALUES, path.stat().st_size * hdf5.MAX_COMPRESSION)
        check_limit(f"The unpacked size of {path}", member.file_size, limit)
        copy = tempfile.NamedTemporaryFile(suffix=".h5")  # noqa: SIM115 (the span closes it, with its last weight)
        shutil.copyfileobj(packed, copy)
        copy.flush()
        return Span.of(Path(copy.name), str(path), keep=copy)
