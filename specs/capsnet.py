"""The capsule network (Sabour et al. 2017), without its decoder. A capsule is a vector along the last axis."""

from weightport import ir
from weightport.ir import Graph, Tensor, activation, add, block, conv2d, node, ops, rescale
from weightport.ir.shapes import Shape, known

from .parts import channels, relu


def squared_length(x: Tensor, keepdims: bool) -> Tensor:
    return node(ops.Reduce("sum", (2,), keepdims), x | activation("square"), name="squared_length")


@block
def squash(x: Tensor) -> Tensor:
    """Shrink each capsule from length `n` to `n² / (1 + n²)`."""
    squared = squared_length(x, keepdims=True)
    length = add([squared, 1e-12]) | activation("sqrt", name="length")  # the root has no gradient at zero
    return ir.mul([x, node(ops.Elementwise("divide"), length, add([squared, 1.0]), name="factor")])


@block
def routing(x: Tensor, capsules: int, size: int, rounds: int) -> Tensor:
    """Each input `i` votes for the pose of each output `j`, and then counts most where it agrees with the result."""
    transforms = ir.parameter([*known(x.shape[1:2]), capsules, size, channels(x)], name="transforms")
    votes = node(ops.Einsum("bik,ijdk->bijd"), x, transforms, name="votes")
    poses = node(ops.Reduce("sum", (1,), keepdims=False), votes, name="total") | rescale(1 / capsules) | squash()
    logits = None
    for _ in range(rounds - 1):
        agreement = node(ops.Einsum("bijd,bjd->bij"), votes, poses, name="agreement")
        logits = agreement if logits is None else add([logits, agreement], name="logits")
        couplings = logits | activation("softmax", name="couplings")
        poses = node(ops.Einsum("bij,bijd->bjd"), couplings, votes, name="total") | squash()
    return poses


def capsnet(input_shape: Shape = (28, 28, 1), classes: int = 10, rounds: int = 3) -> Graph:
    x = ir.input(input_shape)
    x = x | conv2d([9, 9, channels(x), 256], 1, "valid", name="conv1") | relu
    x = x | conv2d([9, 9, 256, 256], 2, "valid", name="primary") | ir.reshape([-1, 8], name="capsules") | squash()
    x = x | routing(classes, 16, rounds, name="digits")
    return ir.network(squared_length(x, keepdims=False) | activation("sqrt", name="lengths"))
