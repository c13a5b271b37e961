"""Verify a folder, as it is now."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from weightport import progress
from weightport.backends import emitter
from weightport.backends.runner import Device
from weightport.errors import WeightportError
from weightport.ir.graph import Graph
from weightport.ir.model import Model, Source
from weightport.manifest import Manifest, read_manifest
from weightport.sources import reopen
from weightport.sources.files import sha256
from weightport.verification import opening
from weightport.verification.examination import Plan
from weightport.verification.report import Report
from weightport.verification.sides import located
from weightport.verification.verifier import Converted, Verifier


def _check_unchanged(source: Source) -> None:
    for name, digest in source.hashes.items():
        path = Path(name)
        if not path.is_file():
            if source.weights == "imagenet" or str(source.weights).startswith("hf:"):
                continue  # it comes again from where it came
            raise WeightportError(
                f"The source file {path} is gone, so there is nothing to compare with. Put it back, or convert again."
            )
        if sha256(path) != digest:
            raise WeightportError(
                f"The source file {path} has changed since the conversion. Restore it, or convert again with --force."
            )


def _check_same_ports(model: Model, manifest: Manifest) -> None:
    def ranks(graph: Graph) -> list[list[int]]:
        return [[len(graph[name].shape) for name in names] for names in (graph.inputs, graph.outputs)]

    if ranks(model.graph) != ranks(manifest.graph):
        raise WeightportError("The source has changed: it has other inputs or outputs now. Convert again with --force.")


def verify_folder(
    folder: str | Path,
    *,
    device: Device | None = "cpu",
    float64: bool = False,
    gradients: bool = False,
    images: str | Path | None = None,
) -> Report:
    """Compare a folder, as it is now, with its source, layer by layer. `device` None runs both in this process."""
    manifest = read_manifest(folder)
    source, target = manifest.source, manifest.framework
    folded = manifest.into or manifest.optimized
    if gradients and folded:
        raise WeightportError(
            f"--gradients cannot check a folder written with {'--into' if manifest.into else '--optimize'}, whose "
            "weights may be folded into others. Leave it out."
        )
    in_worker = source.kind in ("file", "zoo", "spec")
    with Verifier(source.framework if in_worker else None, target, device) as verifier:
        progress.step("Reading the source")
        _check_unchanged(source)
        model = reopen(source)
        _check_same_ports(model, manifest)
        converted = Converted(
            str(Path(folder, "model.py")), partial(opening.open_folder, Path(folder), device),
            manifest.input_layouts, manifest.output_layouts, manifest.probes,
            bool(manifest.into), manifest.graph if manifest.optimized else None,
        )  # fmt: skip
        weights = {} if folded else emitter(target).emit(located(model, target) if gradients else model).weights
        plan = Plan(True, float64, gradients, weights, None if images is None else Path(images))
        report = verifier.compare(model, converted, plan)
        archive = Path(folder, manifest.weights_file)
        if report.passed is False or archive.suffix != ".keras" or not archive.exists():
            return report
        # `load()` takes only the weights from the archive, which holds an architecture too.
        opener = partial(opening.open_file, "keras", str(archive.absolute()), None, device)
        alone = verifier.compare(model, replace(converted, origin=str(archive), opener=opener), Plan())
        if alone.passed is False:
            return replace(alone, notes=(*alone.notes, "model.py agrees with the source, but its archive does not."))
        return replace(report, archive=alone.error)
