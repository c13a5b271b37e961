"""SqueezeNet (Iandola et al. 2016), as torchvision has it."""

from weightport import ir
from weightport.ir import Graph, Tensor, activation, block, concatenate, conv2d, dropout, max_pool2d, numbered
from weightport.ir.shapes import Shape

from .parts import channels, nothing, relu

# The stem's kernel and width, and the fire modules that a pool follows.
VERSIONS = {"1_0": (7, 96, (3, 7)), "1_1": (3, 64, (2, 4))}


def conv_relu(x: Tensor, size: int, width: int, name: str) -> Tensor:
    return x | conv2d([size, size, channels(x), width], name=name) | activation("relu", name=f"{name}_activation")


@block
def fire(x: Tensor, width: int) -> Tensor:
    x = conv_relu(x, 1, width, "squeeze")
    return concatenate([conv_relu(x, 1, 4 * width, "expand1x1"), conv_relu(x, 3, 4 * width, "expand3x3")])


def squeezenet(
    version: str, input_shape: Shape = (224, 224, 3), classes: int = 1000, include_top: bool = True
) -> Graph:
    size, stem, pooled = VERSIONS[version]
    x, pool = ir.input(input_shape), max_pool2d(3, 2, "valid", ceil=True)
    widths = enumerate((16, 16, 32, 32, 48, 48, 64, 64), 1)
    fires = [fire(width) | (pool if i in pooled else nothing) for i, width in widths]
    x = x | numbered(conv2d([size, size, channels(x), stem], 2, "valid"), relu, pool, *fires, name="features")
    top = numbered(dropout(0.5), conv2d([1, 1, 512, classes]), relu, name="classifier") | ir.global_avg_pool2d()
    return ir.network(x | top if include_top else x)
