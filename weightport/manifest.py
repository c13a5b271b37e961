"""`weightport.json`: what an output folder holds, and where it came from."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

from weightport.errors import WeightportError
from weightport.ir import serial
from weightport.ir.graph import Graph, Probe
from weightport.ir.model import Framework, Preprocessing, Source
from weightport.ir.shapes import Ints, Shape, permute
from weightport.limits import MAX_CONFIG_BYTES, check_limit

FORMAT = 1
NAME = "weightport.json"

T = TypeVar("T")
WeightsFile = Literal["model.safetensors", "model.keras", "model.weights.h5"]


@dataclass(frozen=True)
class Port:
    """An input or output, with its `shape` in the converted model. `transpose` takes the source's layout to that."""

    name: str
    shape: Shape
    transpose: Ints


@dataclass(frozen=True)
class Manifest:
    """`framework` is the folder's own; `source.framework` is the one it came from. `folder` is where it was written.

    `probes` and the layouts are those of the `Emitted` that was written, so that they outlast changes to an emitter.
    """

    framework: Framework
    weights_file: WeightsFile
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    input_layouts: tuple[Ints, ...]
    output_layouts: tuple[Ints, ...]
    source: Source
    graph: Graph
    folder: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    licence: str | None = None
    verification: dict[str, Any] | None = None
    into: str | None = None
    optimized: bool = False
    notes: tuple[str, ...] = ()
    preprocessing: Preprocessing | None = None
    labels: tuple[str, ...] = field(default=(), repr=False)
    probes: dict[str, Probe] = field(default_factory=dict, repr=False)

    @property
    def files(self) -> tuple[str, ...]:
        """The files that weightport wrote."""
        return _files(self.weights_file)

    def to_json(self) -> dict[str, Any]:
        data = {key: serial.encode(value) for key, value in vars(self).items() if key != "graph"}
        source = data.pop("source")
        provenance = {"source": source, "hashes": source.pop("hashes", {})}
        provenance |= {key: data.pop(key) for key in ("folder", "versions", "licence")}
        return {"format": FORMAT, "provenance": provenance, **data, "graph": serial.to_json(self.graph)}


def ports(
    graph: Graph, names: tuple[str, ...], source: tuple[Ints, ...], converted: tuple[Ints, ...]
) -> tuple[Port, ...]:
    """Describe inputs or outputs, given the source's transpositions to the IR's layout and the IR's to the result's."""
    return tuple(
        Port(name, permute(graph[name].shape, second), permute(first, second))
        for name, first, second in zip(names, source, converted, strict=True)
    )


def write_manifest(manifest: Manifest, folder: Path) -> None:
    """A line for each entry and each node: that reads and diffs well, and `indent=` is several times slower."""
    data = manifest.to_json()
    graph = data.pop("graph")
    nodes = ",\n".join(f"    {json.dumps(node)}" for node in graph.pop("nodes"))
    entries = "".join(f'  "{key}": {json.dumps(value)},\n' for key, value in data.items())
    text = f'{{\n{entries}  "graph": {json.dumps(graph)[:-1]}, "nodes": [\n{nodes}\n  ]}}\n}}\n'
    (folder / NAME).write_text(text, encoding="ascii")


def read_manifest(folder: str | Path) -> Manifest:
    manifest = _read(folder, parse_manifest)
    return replace(manifest, source=_followed(manifest.source, manifest.folder, os.path.realpath(folder)))


def _followed(source: Source, before: str, now: str) -> Source:
    """Look for source files that are gone in the same place relative to the folder: the two often move together."""

    def follow(path: str) -> str:
        if not (os.path.isabs(path) and os.path.isabs(before)) or os.path.exists(path):
            return path
        with suppress(ValueError):  # on another drive
            if os.path.exists(moved := os.path.normpath(os.path.join(now, os.path.relpath(path, before)))):
                return moved
        return path

    file, colon, name = source.location.rpartition(":")
    return replace(
        source,
        location=follow(file) + colon + name if file.lower().endswith(".py") else follow(source.location),
        weights=source.weights and follow(source.weights),
        weights_file=source.weights_file and follow(source.weights_file),
        hashes={follow(path): digest for path, digest in source.hashes.items()},
    )


def written_files(folder: Path) -> tuple[str, ...]:
    """`read_manifest(folder).files`, without the time that checking a graph takes."""
    weights = _read(folder, lambda content: _document(content).get("weights_file"))
    if weights not in get_args(WeightsFile):
        raise WeightportError(f"{folder / NAME} names no weights file.")
    return _files(str(weights))


def _files(weights: str) -> tuple[str, ...]:
    return ("model.py", weights, NAME)


def _read(folder: str | Path, parse: Callable[[bytes], T]) -> T:
    path = Path(folder, NAME)
    try:
        if not path.is_file():
            raise WeightportError(f"{folder} has no {NAME}. Give a folder that `weightport convert` wrote.")
        check_limit(f"The size of {path}", path.stat().st_size, MAX_CONFIG_BYTES)
        content = path.read_bytes()
    except OSError as error:
        raise WeightportError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        return parse(content)
    except WeightportError as error:
        raise WeightportError(f"Cannot use {path}: {str(error).rstrip('.')}. Convert again to rewrite it.") from None


def _document(content: bytes) -> dict[str, Any]:
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise WeightportError(f"it is not valid JSON ({error})") from None
    if not isinstance(data, dict) or data.pop("format", None) != FORMAT:
        raise WeightportError(f"it is not in format {FORMAT}. If a newer weightport wrote it, upgrade")
    return data


def parse_manifest(content: bytes) -> Manifest:
    """Read a manifest, trusting nothing in it."""
    data = _document(content)
    provenance = serial.decode(_Provenance, data.pop("provenance", None), "provenance")
    graph = serial.from_json(data.pop("graph", None))
    # The source and the graph are checked already, so the smallest valid ones stand in for them.
    stand_ins = {"source": {"kind": "live"}, "graph": {"name": "", "nodes": [], "inputs": [], "outputs": []}}
    manifest = replace(
        serial.decode(Manifest, data | stand_ins, "manifest"),
        graph=graph,
        source=replace(provenance.source, hashes=provenance.hashes),
        folder=provenance.folder,
        versions=provenance.versions,
        licence=provenance.licence,
    )
    _check_against_graph(manifest)
    return manifest


@dataclass(frozen=True)
class _Provenance:
    source: Source
    hashes: dict[str, str]
    folder: str
    versions: dict[str, str]
    licence: str | None


def _check_against_graph(manifest: Manifest) -> None:
    graph = manifest.graph
    for names, given, layouts in (
        (graph.inputs, manifest.inputs, manifest.input_layouts),
        (graph.outputs, manifest.outputs, manifest.output_layouts),
    ):
        axes = [list(range(len(graph[name].shape))) for name in names]
        orders = [sorted(port.transpose) for port in given], [sorted(layout) for layout in layouts]
        if orders != (axes, axes) or any(
            (port.name, port.shape) != (name, permute(graph[name].shape, layout))
            for port, name, layout in zip(given, names, layouts, strict=True)
        ):
            raise WeightportError("its inputs and outputs do not match its graph")
    for name, probe in manifest.probes.items():
        if name not in graph or sorted(probe.transpose) != list(range(len(graph[name].shape))):
            raise WeightportError(f"its probes do not match its graph at {name!r}")
