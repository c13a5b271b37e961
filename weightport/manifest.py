"""`weightport.json`: what an output folder holds, and where it came from."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from weightport.errors import WeightportError
from weightport.ir import serial
from weightport.ir.graph import Graph, Probe
from weightport.ir.model import Framework, Preprocessing, Source
from weightport.ir.shapes import Ints, Shape, identity, permute
from weightport.limits import MAX_CONFIG_BYTES, check_limit

FORMAT = 1
NAME = "weightport.json"

WeightsFile = Literal["model.safetensors", "model.keras", "model.weights.h5"]


@dataclass(frozen=True)
class Port:
    """An input or output, with its `shape` in the converted model. `transpose` takes the source's layout to that."""

    name: str
    shape: Shape
    transpose: Ints


@dataclass(frozen=True)
class Manifest:
    """`framework` is the folder's own; `source.framework` is the one it came from.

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
        return ("model.py", self.weights_file, NAME)

    def to_json(self) -> dict[str, Any]:
        data = {key: serial.encode(value) for key, value in vars(self).items() if key != "graph"}
        source = data.pop("source")
        provenance = {"source": source, "hashes": source.pop("hashes", {})}
        provenance |= {key: data.pop(key) for key in ("versions", "licence")}
        return {"format": FORMAT, "provenance": provenance, **data, "graph": serial.to_json(self.graph)}


def ports(
    graph: Graph, names: tuple[str, ...], source: tuple[Ints, ...], converted: tuple[Ints, ...]
) -> tuple[Port, ...]:
    """Describe inputs or outputs, given the source's transpositions to the IR's layout and the IR's to the result's."""
    source = source or tuple(identity(len(graph[name].shape)) for name in names)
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
    path = Path(folder, NAME)
    try:
        if not path.is_file():
            raise WeightportError(f"{folder} has no {NAME}. Give a folder that `weightport convert` wrote.")
        check_limit(f"The size of {path}", path.stat().st_size, MAX_CONFIG_BYTES)
        content = path.read_bytes()
    except OSError as error:
        raise WeightportError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        return parse_manifest(content)
    except WeightportError as error:
        raise WeightportError(f"Cannot use {path}: {str(error).rstrip('.')}. Convert again to rewrite it.") from None


def parse_manifest(content: bytes) -> Manifest:
    """Read a manifest, trusting nothing in it."""
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise WeightportError(f"it is not valid JSON ({error})") from None
    if not isinstance(data, dict) or data.pop("format", None) != FORMAT:
        raise WeightportError(f"it is not in format {FORMAT}. If a newer weightport wrote it, upgrade")
    provenance = serial.decode(_Provenance, data.pop("provenance", None), "provenance")
    graph = serial.from_json(data.pop("graph", None))
    # The source and the graph are checked already, so the smallest valid ones stand in for them.
    stand_ins = {"source": {"kind": "live"}, "graph": {"name": "", "nodes": [], "inputs": [], "outputs": []}}
    manifest = replace(
        serial.decode(Manifest, data | stand_ins, "manifest"),
        graph=graph,
        source=replace(provenance.source, hashes=provenance.hashes),
        versions=provenance.versions,
        licence=provenance.licence,
    )
    _check_against_graph(manifest)
    return manifest


@dataclass(frozen=True)
class _Provenance:
    source: Source
    hashes: dict[str, str]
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
