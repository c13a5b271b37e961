"""A weights file of either framework, put onto a spec's graph."""

import json
import math
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from weightport.backends.torch import read as torch_files
from weightport.backends.torch.read.keys import COUNTER
from weightport.errors import WeightportError
from weightport.ir import ops
from weightport.ir.graph import Graph
from weightport.ir.match import Mismatch, match
from weightport.ir.model import Framework, Model
from weightport.ir.shapes import Ints
from weightport.ir.simplify import simplify
from weightport.sources.settings import Build, Settings, shown_by


@dataclass(frozen=True)
class WeightsFile:
    path: Path
    framework: Framework

    @staticmethod
    def open(path: Path) -> "WeightsFile":
        if torch_files.sniff(path):
            return WeightsFile(path, "torch")
        from weightport.backends.keras.read import sniff

        if sniff(path) in ("model", "weights"):
            return WeightsFile(path, "keras")
        raise WeightportError(
            f"{path} holds no weights that weightport can read, or is damaged. Give a file that Keras saved "
            "(.keras, .weights.h5, .h5) or a PyTorch checkpoint (.safetensors, .pth)."
        )

    @cached_property
    def _shapes(self) -> list[tuple[list[str], Ints]]:
        """The shape of each tensor, with the parts of its name where files have names to go by."""
        if self.framework == "torch":
            return [(key.split("."), weight.shape) for key, weight in torch_files.read_checkpoint(self.path).items()]
        from weightport.backends.keras.read import weight_shapes

        return [([], tuple(shape)) for layer in weight_shapes(self.path) for shape in layer]

    def shows(self, build: Build, unset: Settings, droppable: Sequence[str], stock: bool) -> Settings | None:
        """The changes to the settings left `unset` under which a spec has this file's tensors, if there are any."""
        keys = {"classes", "num_classes"}
        if self.framework == "keras":  # in a state dict, a missing classifier is a fault
            keys.add("include_top")
        if not stock:  # a stock class's heads are dropped unless they are asked for
            keys.add("aux")
        shapes = [shape for parts, shape in self._shapes if {COUNTER, *droppable}.isdisjoint(parts)]
        return shown_by(shapes, build, {key: value for key, value in unset.items() if key in keys})

    @cached_property
    def architecture(self) -> Graph | None:
        """The network that was saved with the weights, if there is one that can be read."""
        if self.framework == "keras":
            from weightport.backends.keras.read import read_file, sniff

            with suppress(WeightportError):
                return read_file(self.path).graph if sniff(self.path) == "model" else None
        return None

    @property
    def remedy(self) -> str:
        """For a whole model that is not the network that it was given for."""
        return f"Convert the model as it was saved: give {shlex.quote(str(self.path))} as the source."

    def fitted(
        self, build: Build, known: Settings, chosen: Settings, droppable: Sequence[str] = (), stock: bool = False
    ) -> tuple[Model, Settings]:
        """A spec with these weights, and those of its `known` settings, not `chosen`, that it took from the file.

        A `stock` class fixes the names and the order of its layers. Any other file follows its author's own model.
        """
        unset = {key: value for key, value in known.items() if key not in chosen}
        size = self._input_shape(known)
        shown = {key: value for key, value in size.items() if key in unset and value != unset[key]}
        graph = build(shown)
        try:
            model = self._onto(graph, droppable, stock)
        except WeightportError:
            if not (more := self.shows(lambda changes: build(shown | changes), unset, droppable, stock)):
                raise
            shown |= more
            model = self._onto(build(shown), droppable, stock)
        notes = []
        if shown:
            taken = " and ".join(f"{key}={json.dumps(value)}" for key, value in shown.items())
            notes.append(f"Took {taken} from the file.")
        if self.architecture and (reason := _difference(self.architecture, build(shown | size))):
            differs = f"The model in {self.path} (the source) differs from {graph.name} (the target): {reason}."
            if stock:
                raise WeightportError(differs)
            # Two authors may spell one function, such as a response norm, with different ops.
            notes.append(f"{differs} Only its weights were used. {self.remedy}")
        return replace(model, notes=(*notes, *model.notes)), shown

    def _input_shape(self, known: Settings) -> Settings:
        """The saved model's input as a setting, for a spec that has one."""
        own, usual = self.architecture, known.get("input_shape")
        shape = own[own.inputs[0]].shape[1:] if own else ()
        return {"input_shape": shape} if usual and len(usual) == len(shape) else {}

    def _onto(self, graph: Graph, droppable: Sequence[str], stock: bool) -> Model:
        if self.framework == "torch":
            return torch_files.read_weights(Model(graph), self.path, droppable, any_names=not stock)
        from weightport.backends.keras.read import read_weights

        try:
            return read_weights(Model(graph), self.path)
        except WeightportError:
            if not stock:
                with suppress(WeightportError):
                    return read_weights(Model(_sums_reversed(graph)), self.path)
            raise


def _difference(saved: Graph, spec: Graph) -> str | None:
    """The first way in which two networks whose weights fit each other compute something else."""
    try:
        pairs = match(simplify(saved)[0], simplify(spec)[0])
    except Mismatch as mismatch:
        return str(mismatch)
    for a, b in pairs:
        ours, theirs = (getattr(node.op, "epsilon", 0) for node in (a, b))
        if not math.isclose(ours, theirs, rel_tol=1e-6):
            return f"the epsilon of {a.name!r} is {ours:g} in the source and {theirs:g} in the target"
    return None


def _sums_reversed(graph: Graph) -> Graph:
    """The same function. `Add()([y, shortcut])` and `Add()([shortcut, y])` put Keras' layers in different orders."""
    add = ops.Elementwise("add")
    return replace(graph, nodes=tuple(replace(n, inputs=n.inputs[::-1]) if n.op == add else n for n in graph.nodes))
