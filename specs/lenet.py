"""LeNet-5 and the pen-input recogniser (LeCun et al. 1998), and the small digit classifier of many tutorials."""

from weightport import ir
from weightport.ir import Graph, Layer, Tensor, avg_pool2d, block, conv2d, dropout, flatten, linear, node, ops
from weightport.ir.shapes import Shape

from .parts import channels, relu, softmax, tanh


def conv(kernel: list[int], name: str) -> Layer:
    return conv2d(kernel, padding="valid", name=name)


def subsample(window: int | list[int], name: str) -> Layer:
    return avg_pool2d(window, padding="valid", name=name)


@block
def radial_basis(x: Tensor, units: int) -> Tensor:
    """The squared distance from the input to each unit's learned centre."""
    centres = ir.parameter([units, channels(x)], name="centres")
    offsets = node(ops.Elementwise("subtract"), x | ir.reshape([1, channels(x)]), centres, name="offsets")
    return node(ops.Reduce("sum", (2,), keepdims=False), offsets | ir.activation("square"), name="distances")


def lenet(input_shape: Shape = (28, 28, 1), classes: int = 10) -> Graph:
    x = ir.input(input_shape)
    x = x | conv([3, 3, channels(x), 32], "conv1") | relu | conv([3, 3, 32, 64], "conv2") | relu
    x = x | ir.max_pool2d(2, padding="valid") | dropout(0.25) | flatten()
    return ir.network(x | linear(128, name="fc1") | relu | dropout(0.5) | linear(classes, name="fc2") | softmax)


def lenet5(input_shape: Shape = (32, 32, 1), classes: int = 10) -> Graph:
    x = ir.input(input_shape)
    x = x | conv([5, 5, channels(x), 6], "c1") | tanh | subsample(2, "s2")
    x = x | conv([5, 5, 6, 16], "c3") | tanh | subsample(2, "s4")
    x = x | conv([5, 5, 16, 120], "c5") | tanh | flatten()
    return ir.network(x | linear(84, name="f6") | tanh | linear(classes, name="f7") | softmax)


def lenet_pen(input_shape: Shape = (20, 18, 5), classes: int = 95) -> Graph:
    x = ir.input(input_shape)
    x = x | conv([3, 3, channels(x), 8], "c1") | tanh | subsample(2, "s2")
    x = x | conv([5, 5, 8, 25], "c3") | tanh
    x = x | conv([4, 4, 25, 84], "c4") | tanh | subsample([2, 1], "s5")
    return ir.network(x | flatten() | radial_basis(classes, name="rbf"))
