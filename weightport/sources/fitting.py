"""A weights file of either framework, put onto a spec's graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from weightport.backends.flatten import absorb
from weightport.backends.torch import read as torch_files
from weightport.backends.torch.read.keys import COUNTER
from weightport.errors import WeightportError
from weightport.ir import ops
from weightport.ir.graph import Graph
from weightport.ir.model import Framework, Model
from weightport.ir.shapes import Ints, channels_first, identity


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

    def shapes(self, droppable: Sequence[str] = ()) -> list[Ints]:
        if self.framework == "keras":
            from weightport.backends.keras.read import weight_shapes

            return [tuple(shape) for layer in weight_shapes(self.path) for shape in layer]
        left_out, saved = {COUNTER, *droppable}, torch_files.read_checkpoint(self.path)
        return [weight.shape for key, weight in saved.items() if left_out.isdisjoint(key.split("."))]

    def onto(self, graph: Graph, droppable: Sequence[str], stock: bool) -> Model:
        """A `stock` class fixes the names and the order of its layers. Any other file was saved by its author's."""
        model = Model(flattening_as(graph, self.framework))
        if self.framework == "torch":
            return torch_files.read_weights(model, self.path, droppable, any_names=not stock)
        from weightport.backends.keras.read import read_weights

        try:
            return read_weights(model, self.path)
        except WeightportError as error:
            if stock:
                raise
            try:
                return read_weights(Model(_sums_reversed(model.graph)), self.path)
            except WeightportError:
                raise error from None


def flattening_as(graph: Graph, framework: Framework) -> Graph:
    """A graph whose dense layers take their features in a framework's order, as the weights in its files do."""
    nodes = list(graph.nodes)
    for position, node in enumerate(nodes):
        if isinstance(node.op, ops.Flatten):
            order = (channels_first if framework == "torch" else identity)(len(node.op.order) + 1)[1:]
            if absorb(graph, node, order, {}) is not None:
                nodes[position] = replace(node, op=ops.Flatten(order))
    return replace(graph, nodes=tuple(nodes))


def _sums_reversed(graph: Graph) -> Graph:
    """The same function. `Add()([y, shortcut])` and `Add()([shortcut, y])` put Keras' layers in different orders."""
    add = ops.Elementwise("add")
    return replace(graph, nodes=tuple(replace(n, inputs=n.inputs[::-1]) if n.op == add else n for n in graph.nodes))
