"""The three ways in: a conversion that is being written, a folder, and a live model."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from weightport import progress
from weightport.backends.emitted import Emitted
from weightport.backends.runner import Device
from weightport.errors import WeightportError, require
from weightport.ir.graph import Graph, Probe
from weightport.ir.model import Framework, Model, Source
from weightport.ir.shapes import Ints, identity, invert, permute
from weightport.ir.weights import Array
from weightport.manifest import Manifest, read_manifest
from weightport.sources import reopen
from weightport.sources.callables import framework_of
from weightport.sources.files import sha256
from weightport.verification import opening
from weightport.verification.comparison import Pair
from weightport.verification.examination import Plan, examine
from weightport.verification.hosts import Host, Local, Opener, Worker, keras_backend
from weightport.verification.inputs import Batch, Inputs
from weightport.verification.report import Report
from weightport.verification.sides import Side, emitted_for, is_spec, located, origins, twin_framework, watches


@dataclass(frozen=True)
class _Converted:
    """What is known of the converted model, from its `Emitted` or its manifest."""

    origin: str
    framework: Framework
    opener: Opener
    inputs: tuple[Ints, ...]
    outputs: tuple[Ints, ...]
    probes: Mapping[str, Probe]
    into: bool = False
    optimized: Graph | None = None


def _require(framework: Framework) -> None:
    for package in ("keras", keras_backend()) if framework == "keras" else ("torch",):
        require(package, "Verification", "convert with --no-verify")


class Verifier:
    """Starts a worker for each side on entry, so that they import their frameworks while the caller converts.

    `source_framework` is None where it is not known yet, or the source will be in this process. With `device` None
    there are no workers, and both models run here, wherever they are.
    """

    def __init__(self, source_framework: Framework | None, target_framework: Framework, device: Device | None) -> None:
        self._expected, self._target, self._device = source_framework, target_framework, device
        self._resources = ExitStack()
        self._early: Host | None = None

    def __enter__(self) -> Self:
        with self._resources:
            self._converted_host = self._host(self._target)
            self._early = self._host(self._expected) if self._expected else None
            self._resources = self._resources.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._resources.close()

    def check(
        self, model: Model, emitted: Emitted, folder: Path, *, into: bool = False, optimized: Graph | None = None
    ) -> Report:
        """Compare the files in `folder` with the source of `model`, which is as it was read, before any passes."""
        opener = partial(opening.open_folder, folder, self._device)
        layouts = emitted.input_layouts, emitted.output_layouts
        converted = _Converted("model.py", self._target, opener, *layouts, emitted.probes, into, optimized)
        return self._compare(model, converted, Plan(device=self._device))

    def _host(self, framework: Framework) -> Host:
        _require(framework)
        if self._device is None:
            return Local()
        worker = Worker(framework, self._device)
        self._resources.callback(worker.close)
        return worker

    def _compare(self, model: Model, converted: _Converted, plan: Plan) -> Report:
        if not model.stored and model.graph.weight_shapes:
            raise WeightportError("The source has no weights, so there is nothing to verify. Give --weights.")
        self._converted_host.open(converted.opener)
        source = self._source(model)
        rewritten = converted.into or converted.optimized is not None
        graph, probes = self._origins(model, converted.optimized)
        pair = Pair(
            graph,
            replace(source, watches=watches(graph, probes, rewritten)),
            Side(
                converted.origin, converted.framework, self._converted_host, converted.inputs, converted.outputs,
                watches(graph, converted.probes, rewritten),
            ),
            folded=rewritten,
            loose_softmax=converted.into,
        )  # fmt: skip
        stated = zip(
            model.source.input_shapes, _to_ir(model.graph, model.graph.inputs, model.input_layouts), strict=False
        )
        given = tuple(permute((1, *shape), layout)[1:] for shape, layout in stated if len(shape) + 1 == len(layout))
        inputs = Inputs(graph, model.preprocessing, given if len(given) == len(graph.inputs) else ())
        return examine(pair, inputs, plan)

    def _origins(self, model: Model, optimized: Graph | None) -> tuple[Graph, dict[str, Probe]]:
        """The graph whose nodes are compared, and where the source has them."""
        model = located(model, self._target)
        if optimized is None:
            return model.graph, origins(model.graph)
        from weightport import passes

        # The passes know which of their results the source has too. A later release's passes may give another graph.
        again = passes.optimize(model, self._target).graph
        alike = [(node.name, node.op) for node in again.nodes] == [(node.name, node.op) for node in optimized.nodes]
        return optimized, origins(again) if alike else {}

    def _source(self, model: Model) -> Side:
        """The source in its own framework. It is opened only now, after our reader has accepted it."""
        source, graph, device = model.source, model.graph, self._device
        inputs = tuple(map(invert, _to_ir(graph, graph.inputs, model.input_layouts)))
        outputs = tuple(map(invert, _to_ir(graph, graph.outputs, model.output_layouts)))
        if model.live is not None:
            host: Host = Local()
            host.open(partial(opening.open_live, model.live, device))
            origin = source.location or f"the {type(model.live).__name__} in memory"
            return Side(origin, framework_of(model.live) or "torch", host, inputs, outputs, {})

        framework = twin_framework(model, self._target) if is_spec(model) else "keras"
        if not is_spec(model):
            from weightport.backends.keras.reference import package_for

            purpose = f"Verifying a file of Keras {source.keras_version or 'before version 3'}"
            require(package_for(source.keras_version), purpose, "convert with --no-verify")
            origin, opener = Path(source.location).name, partial(opening.open_file, source, device)
        elif source.stock and source.weights_file:
            origin = source.stock
            opener = partial(opening.open_stock, source, Path(source.weights_file), len(graph.outputs), device)
        else:
            twin = emitted_for(model, framework)
            folder = Path(self._resources.enter_context(tempfile.TemporaryDirectory(prefix="weightport-")))
            twin.write(folder)
            inputs, outputs = twin.input_layouts, twin.output_layouts
            if source.stock:
                origin = source.stock
                opener = partial(opening.open_stock, source, folder / twin.weights_file, len(graph.outputs), device)
            else:
                origin = f"the same definition emitted for {framework}, as it has no stock class"
                opener = partial(opening.open_folder, folder, device)
        if source.stock and framework == "torch":
            require("torchvision", "Verification", "convert with --no-verify")
        host = self._early if self._early and self._expected == framework else self._host(framework)
        host.open(opener)
        return Side(origin, framework, host, inputs, outputs, {})


def _to_ir(graph: Graph, names: Sequence[str], layouts: tuple[Ints, ...]) -> tuple[Ints, ...]:
    return layouts or tuple(identity(len(graph[name].shape)) for name in names)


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
    if gradients and (manifest.into or manifest.optimized):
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
        converted = _Converted(
            str(Path(folder, "model.py")), target, partial(opening.open_folder, Path(folder), device),
            manifest.input_layouts, manifest.output_layouts, manifest.probes,
            bool(manifest.into), manifest.graph if manifest.optimized else None,
        )  # fmt: skip
        weights = emitted_for(located(model, target), target).weights if gradients else None
        plan = Plan(True, float64, weights, None if images is None else Path(images), device=device)
        return verifier._compare(model, converted, plan)


def _own_batch(model: Model, inputs: Any) -> Batch:
    graph = model.graph
    given = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if len(given) != len(graph.inputs):
        raise WeightportError(f"The model has {len(graph.inputs)} inputs, and `inputs` holds {len(given)}.")
    arrays: list[Array] = []
    for x, name, layout in zip(given, graph.inputs, _to_ir(graph, graph.inputs, model.input_layouts), strict=True):
        array = np.asarray(x.detach().cpu().float() if hasattr(x, "detach") else x, np.float32)
        shape = permute(graph[name].shape, invert(layout))
        if array.ndim != len(shape) or any(n not in (None, size) for n, size in zip(shape, array.shape, strict=True)):
            raise WeightportError(
                f"The input {name!r} takes a batch in the source's layout, {list(shape)}, got {list(array.shape)}."
            )
        arrays.append(array.transpose(layout))
    return Batch("your inputs", tuple(arrays))


def verify_live(
    model: Model, converted: Any, inputs: Any = None, *, float64: bool = False, gradients: bool = False
) -> Report:
    """Compare a Keras model or an `nn.Module` with the source of `model`, in this process and layer by layer.

    `inputs` is a batch in the source's layout, or a list with one for each input.
    """
    target = framework_of(converted)
    if target is None:
        raise WeightportError(f"The converted model is a Keras model or an nn.Module, got {type(converted).__name__}.")
    batches = [] if inputs is None else [_own_batch(model, inputs)]
    emitted = emitted_for(located(model, target) if gradients else model, target)
    live = _Converted(
        f"the {type(converted).__name__} in memory", target, partial(opening.open_live, converted, None),
        emitted.input_layouts, emitted.output_layouts, emitted.probes,
    )  # fmt: skip
    with Verifier(None, target, None) as verifier:
        return verifier._compare(
            model, live, Plan(True, float64, emitted.weights if gradients else None, None, batches)
        )
