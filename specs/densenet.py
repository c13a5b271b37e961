"""DenseNet (Huang et al. 2017): each layer reads the results of all earlier layers of its block."""

from weightport import ir
from weightport.ir import Graph, Tensor, activation, avg_pool2d, block, concatenate, conv2d, max_pool2d, sequence
from weightport.ir.shapes import Shape

from .parts import Flavour, channels, nothing, relu

KERAS = Flavour(epsilon=1.001e-5)
TORCH = Flavour(epsilon=1e-5, momentum=0.9, output=nothing)

# The channels that each layer adds, and the layers of each block.
SIZES = {121: (32, 6, 12, 24, 16), 161: (48, 6, 12, 36, 24), 169: (32, 6, 12, 32, 32), 201: (32, 6, 12, 48, 32)}


@block
def dense_layer(x: Tensor, f: Flavour, growth: int) -> Tensor:
    y = x | f.norm("norm1") | activation("relu", name="relu1")
    y = y | conv2d([1, 1, channels(x), 4 * growth], bias=False, name="conv1")
    y = y | f.norm("norm2") | activation("relu", name="relu2")
    y = y | conv2d([3, 3, 4 * growth, growth], bias=False, name="conv2")
    return concatenate([x, y])


@block
def transition(x: Tensor, f: Flavour) -> Tensor:
    narrow = conv2d([1, 1, channels(x), channels(x) // 2], bias=False)
    return x | f.norm("norm") | relu | narrow | avg_pool2d(2, 2, "valid", name="pool")


@block
def features(x: Tensor, f: Flavour, growth: int, *counts: int) -> Tensor:
    x = x | conv2d([7, 7, channels(x), 2 * growth], 2, 3, bias=False, name="conv0")
    x = x | f.norm("norm0") | activation("relu", name="relu0") | max_pool2d(3, 2, 1, name="pool0")
    for i, count in enumerate(counts, 1):
        layers = [dense_layer(f, growth, name=f"denselayer{j + 1}") for j in range(count)]
        x = x | sequence(*layers, name=f"denseblock{i}")
        x = x | (transition(f, name=f"transition{i}") if i < len(counts) else f.norm("norm5"))
    return x


def densenet(
    f: Flavour, depth: int, input_shape: Shape = (224, 224, 3), classes: int = 1000, include_top: bool = True
) -> Graph:
    x = ir.input(input_shape) | features(f, *SIZES[depth]) | relu
    top = ir.global_avg_pool2d() | ir.linear(classes, name="classifier") | f.output
    return ir.network(x | top if include_top else x)
