"""A weights file of either framework, put onto a spec's graph."""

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
from weightport.ir.model import Framework, Model
from weightport.ir.shapes import Ints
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

    def fitted(
        self, build: Build, unset: Settings, droppable: Sequence[str] = (), stock: bool = False
    ) -> tuple[Model, Settings]:
        """A spec with these weights, and the settings that it took from them.

        A `stock` class fixes the names and the order of its layers. Any other file follows its author's own model.
        """
        graph = build({})
        try:
            return self._onto(graph, droppable, stock), {}
        except WeightportError:
            if not (shown := self.shows(build, unset, droppable, stock)):
                raise
        model = self._onto(build(shown), droppable, stock)
        note = f"Took {' and '.join(f'{key}={str(value).lower()}' for key, value in shown.items())} from the file."
        return replace(model, notes=(note, *model.notes)), shown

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


def _sums_reversed(graph: Graph) -> Graph:
    """The same function. `Add()([y, shortcut])` and `Add()([shortcut, y])` put Keras' layers in different orders."""
    add = ops.Elementwise("add")
    return replace(graph, nodes=tuple(replace(n, inputs=n.inputs[::-1]) if n.op == add else n for n in graph.nodes))
