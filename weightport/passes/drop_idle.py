"""Drop the layers that do nothing in inference."""

from weightport.ir import ops
from weightport.ir.graph import Node
from weightport.ir.model import Model
from weightport.ir.tensor import Tensor, rewrite


def drop_idle(model: Model) -> Model:
    def visit(node: Node, x: Tensor) -> Tensor:
        same_size = isinstance(x.op, ops.AdaptivePool) and x.shape == x.inputs[0].shape
        return x.inputs[0] if same_size or isinstance(x.op, ops.Dropout) or x.op == ops.Activation("identity") else x

    return rewrite(model, visit)
