"""Set up the two sides of a comparison."""

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from weightport.backends import emitter
from weightport.backends.emitted import Emitted
from weightport.backends.runner import Device
from weightport.errors import WeightportError, require
from weightport.ir.graph import Graph, Probe
from weightport.ir.model import Framework, Model
from weightport.ir.shapes import Ints, invert, permute
from weightport.sources.callables import framework_of
from weightport.verification import opening
from weightport.verification.comparison import Pair
from weightport.verification.examination import Plan, examine
from weightport.verification.hosts import KERAS_BACKENDS, Host, Local, Opener, Worker, keras_backend
from weightport.verification.inputs import Inputs
from weightport.verification.report import Report
from weightport.verification.sides import Side, is_spec, located, origins, twin_framework, watches

_SKIP = "convert with --no-verify"


@dataclass(frozen=True)
class Converted:
    """What is known of the converted model, from its `Emitted` or its manifest."""

    origin: str
    opener: Opener
    inputs: tuple[Ints, ...]
    outputs: tuple[Ints, ...]
    probes: Mapping[str, Probe]
    into: bool = False
    optimized: Graph | None = None


class Verifier:
    """Starts a worker for each side on entry, so that they import their frameworks while the caller converts.

    `source_framework` is None where it is not known yet, or the source will be in this process. With `device` None
    there are no workers: both models run here, wherever they are. `source_device` puts the source elsewhere.
    """

    def __init__(
        self,
        source_framework: Framework | None,
        target_framework: Framework,
        device: Device | None,
        source_device: Device | None = None,
    ) -> None:
        self._expected, self._target = source_framework, target_framework
        self._device, self._source_device = device, source_device or device
        self._workers = ExitStack()
        self._source_hosts: dict[Framework, Host] = {}

    def __enter__(self) -> Self:
        with self._workers:
            self._converted_host = self._start(self._target, self._device)
            if self._expected:
                self._source_host(self._expected)
            self._workers = self._workers.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._workers.close()

    def check(
        self, model: Model, emitted: Emitted, folder: Path, *, into: bool = False, optimized: Graph | None = None
    ) -> Report:
        """Compare the files in `folder` with the source of `model`, which is as it was read, before any passes."""
        opener = partial(opening.open_folder, folder, self._device)
        layouts = emitted.input_layouts, emitted.output_layouts
        return self.compare(model, Converted("model.py", opener, *layouts, emitted.probes, into, optimized), Plan())

    def compare(self, model: Model, converted: Converted, plan: Plan) -> Report:
        if not model.stored and model.graph.weight_shapes:
            raise WeightportError("The source has no weights, so there is nothing to verify. Give --weights.")
        rewritten = converted.into or converted.optimized is not None
        graph, probes = self._origins(model, converted.optimized)
        self._converted_host.open(converted.opener)
        target = Side(
            converted.origin, self._target, self._converted_host, self._device, converted.inputs, converted.outputs,
            watches(graph, converted.probes, rewritten),
        )  # fmt: skip
        with ExitStack() as scratch:
            source = replace(self._source(model, scratch), watches=watches(graph, probes, rewritten))
            pair = Pair(graph, source, target, folded=rewritten, loose_softmax=converted.into)
            plan = replace(plan, single=model.live is not None and not plan.batches)
            return examine(pair, Inputs(graph, model.preprocessing, _stated_sizes(model)), plan)

    def _start(self, framework: Framework, device: Device | None) -> Host:
        if framework == "keras" and keras_backend() not in KERAS_BACKENDS:
            raise WeightportError(
                f"Keras' backend is {keras_backend()!r}. Set KERAS_BACKEND to one of {', '.join(KERAS_BACKENDS)}."
            )
        for package in ("keras", keras_backend()) if framework == "keras" else ("torch",):
            require(package, "Verification", _SKIP)
        if device is None:
            return Local()
        worker = Worker(framework, device)
        self._workers.callback(worker.close)
        return worker

    def _source_host(self, framework: Framework) -> Host:
        if framework not in self._source_hosts:
            self._source_hosts[framework] = self._start(framework, self._source_device)
        return self._source_hosts[framework]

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

    def _source(self, model: Model, scratch: ExitStack) -> Side:
        """The source in its own framework. It is opened only now, after our reader has accepted it."""
        source, graph, device = model.source, model.graph, self._source_device
        inputs, outputs = (tuple(map(invert, layouts)) for layouts in model.layouts)
        if model.live is not None:
            framework = framework_of(model.live) or "torch"
            origin = source.location or f"the {type(model.live).__name__} in memory"
            opener = partial(opening.open_live, model.live, device)
        elif not is_spec(model):
            package = opening.keras_package(source)
            require(package, f"Verifying a file of Keras {source.keras_version or 'before version 3'}", _SKIP)
            framework, origin = "keras", Path(source.location).name
            opener = partial(opening.open_file, package, source.location, source.weights_file, device)
        else:
            framework, weights = twin_framework(model, self._target), Path(source.weights_file or "")
            if not (source.stock and source.weights_file):
                twin = emitter(framework).emit(model)
                folder = Path(scratch.enter_context(tempfile.TemporaryDirectory(prefix="weightport-")))
                twin.write(folder)
                inputs, outputs, weights = twin.input_layouts, twin.output_layouts, folder / twin.weights_file
            if source.stock:
                require(source.stock.partition(".")[0], "Verification", _SKIP)
                origin, opener = source.stock, partial(opening.open_stock, source, weights, len(graph.outputs), device)
            else:
                origin = f"the same definition emitted for {framework}, as it has no stock class"
                opener = partial(opening.open_folder, weights.parent, device)
        host = self._source_host(framework) if model.live is None else Local()
        host.open(opener)
        return Side(origin, framework, host, device, inputs, outputs, {})


def _stated_sizes(model: Model) -> tuple[Ints, ...]:
    """The user's input shapes in the IR's layout, if there is one for each input."""
    shapes, layouts = model.source.input_shapes, model.layouts[0]
    if [len(shape) + 1 for shape in shapes] != [len(layout) for layout in layouts]:
        return ()
    return tuple(permute((1, *shape), layout)[1:] for shape, layout in zip(shapes, layouts, strict=True))
