"""A conversion from end to end: read, emit, write, verify, publish."""

import math
import os
import re
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np

from weightport import progress
from weightport.backends import emitter
from weightport.backends.emitted import Emitted
from weightport.errors import WeightportError
from weightport.folder import check_space, check_target, staged, writing
from weightport.ir.model import Framework, Model
from weightport.manifest import Manifest, WeightsFile, ports, write_manifest
from weightport.sources import InputShape, check_framework, expected_framework, load_source, shapes_of
from weightport.sources.callables import file_of
from weightport.sources.files import files_of, start_hashing
from weightport.version import VERSION

if TYPE_CHECKING:
    from weightport.verification import Report


@dataclass(frozen=True)
class Conversion:
    """A folder that was written, which also serves as its path. `report` is None if verification was skipped."""

    folder: Path
    manifest: Manifest
    report: "Report | None"

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"<Conversion {str(self.folder)!r}: {'Not verified' if self.report is None else self.report.verdict}>"


class VerificationError(WeightportError):
    """The converted model is not the source's equal, or does not run. Nothing was written."""

    def __init__(self, report: "Report") -> None:
        super().__init__(f"{report}\nNothing was written.")
        self.report = report


def convert(
    source: Any,
    to: Framework,
    out: str | os.PathLike[str] | None = None,
    *,
    framework: Framework | None = None,
    weights: str | os.PathLike[str] | None = None,
    input_shape: InputShape | None = None,
    settings: Mapping[str, Any] | None = None,
    into: str | None = None,
    verify: bool = True,
    optimize: bool = False,
    device: Literal["cpu", "cuda"] = "cpu",
    force: bool = False,
) -> Conversion:
    """Write `source` to the folder `out` as a model of the framework `to`. The arguments are the command's options."""
    check_framework(to, "to")
    if framework is not None:
        check_framework(framework, "framework")
    if not isinstance(into, str | None):
        raise WeightportError(
            f"`into` says where model.py finds the class, as 'package.module:name' or 'file.py:name', got {type(into)}."
        )
    if into and optimize:
        raise WeightportError("--optimize changes the layers, and --into keeps those of a class. Choose one.")
    if device not in ("cpu", "cuda"):
        raise WeightportError(f"The device is 'cpu' or 'cuda', got {device!r}.")
    if out is not None:
        _check_early(_place(out), force)
    with ExitStack() as stack:
        verifier = None
        if verify:
            from weightport.verification import Verifier

            # The workers import their frameworks while this process reads and writes.
            verifier = stack.enter_context(Verifier(expected_framework(source, framework, weights), to, device))
        progress.step(f"Reading {source if isinstance(source, str | os.PathLike) else 'the model'}")
        model = load_source(source, framework, weights, settings, shapes_of(input_shape))
        hashes = start_hashing(model.source)
        place = _place(f"{_default_name(model)}-{to}" if out is None else out)
        needed = [*files_of(model.source), *filter(None, [file_of(into or "")])]
        folder = stack.enter_context(staged(place, force, needed))
        written, emitted = _emit(model, to, into, optimize)

        progress.step(f"Writing {place.name}")
        with writing(place):
            check_space(folder, 4 * sum(math.prod(weight.shape) for weight in emitted.weights.values()), place)
            emitted.write(folder)
        manifest = _describe(written, emitted, place, to, into, optimize)
        report = None
        if verifier is not None:
            report = verifier.check(
                model, emitted, folder, into=bool(into), optimized=written.graph if optimize else None
            )
            if report.passed is False:
                raise VerificationError(report)
        source_record = replace(model.source, hashes=hashes())
        manifest = replace(manifest, source=source_record, verification=None if report is None else report.to_json())
        with writing(place):
            write_manifest(manifest, folder)
    return Conversion(place, manifest, report)


def _place(out: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(os.path.expanduser(out)))


def _check_early(place: Path, force: bool) -> None:
    """Refuse a taken place before a download or a framework's import, not after."""
    with writing(place):
        check_target(place, force)


def _default_name(model: Model) -> str:
    """The name that the user knows the source by. One that is stored in a file must not become a path."""
    source = model.source
    name = model.graph.name
    if source.kind == "file":
        name = Path(source.location).stem
    elif source.kind == "zoo":
        name = source.location
    elif source.location:
        name = source.location.rpartition(":")[2]
    return re.sub(r"[^\w. -]+", "_", name).strip(". -")[:100] or "model"


def _emit(model: Model, to: Framework, into: str | None, optimize: bool) -> tuple[Model, Emitted]:
    if into:
        from weightport.into import fit

        return model, fit(model, into, to)
    if optimize:
        from weightport import passes

        model = passes.optimize(model, to)
    return model, emitter(to).emit(model, inference=optimize)


def _describe(model: Model, emitted: Emitted, place: Path, to: Framework, into: str | None, optimize: bool) -> Manifest:
    graph, (input_layouts, output_layouts) = model.graph, model.layouts
    return Manifest(
        framework=to,
        weights_file=cast(WeightsFile, emitted.weights_file),
        inputs=ports(graph, graph.inputs, input_layouts, emitted.input_layouts),
        outputs=ports(graph, graph.outputs, output_layouts, emitted.output_layouts),
        input_layouts=emitted.input_layouts,
        output_layouts=emitted.output_layouts,
        source=model.source,
        graph=graph,
        folder=str(place),
        versions={"weightport": VERSION, "python": sys.version.split()[0], "numpy": np.__version__},
        licence=model.licence,
        into=into,
        optimized=optimize,
        notes=(*model.notes, *emitted.notes),
        preprocessing=model.preprocessing,
        labels=model.labels,
        probes=emitted.probes,
    )
