"""BN-Inception (Ioffe and Szegedy 2015): GoogLeNet with batch norm, and two 3×3 convolutions for each 5×5."""

from weightport import ir
from weightport.ir import Graph, Layer, Tensor, avg_pool2d, block, concatenate, conv2d, max_pool2d, numbered
from weightport.ir.shapes import Shape

from .parts import channels, relu, softmax

average, maximum = avg_pool2d(3, 1), max_pool2d(3, 1)


@block
def conv2d_bn(x: Tensor, size: int, width: int, stride: int = 1) -> Tensor:
    return x | conv2d([size, size, channels(x), width], stride) | ir.normalisation(name="bn") | relu


def towers(x: Tensor, to3: int, three: int, to_double: int, double: int, stride: int) -> list[Tensor]:
    return [
        x | numbered(conv2d_bn(1, to3), conv2d_bn(3, three, stride), name="branch3x3"),
        x | numbered(conv2d_bn(1, to_double), conv2d_bn(3, double), conv2d_bn(3, double, stride), name="branch3x3dbl"),
    ]


@block
def inception(x: Tensor, one: int, widths: tuple[int, int, int, int], pool: Layer, projection: int) -> Tensor:
    first = x | conv2d_bn(1, one, name="branch1x1")
    return concatenate([first, *towers(x, *widths, 1), x | pool | conv2d_bn(1, projection, name="branch_pool")])


@block
def reduction(x: Tensor, widths: tuple[int, int, int, int]) -> Tensor:
    return concatenate([*towers(x, *widths, 2), x | max_pool2d(3, 2)])


def inception_v2(input_shape: Shape = (224, 224, 3), classes: int = 1000, include_top: bool = True) -> Graph:
    x = (
        ir.input(input_shape)
        | conv2d_bn(7, 64, 2, name="conv1")
        | max_pool2d(3, 2, name="pool1")
        | conv2d_bn(1, 64, name="conv2")
        | conv2d_bn(3, 192, name="conv3")
        | max_pool2d(3, 2, name="pool2")
        | inception(64, (64, 64, 64, 96), average, 32, name="inception3a")
        | inception(64, (64, 96, 64, 96), average, 64, name="inception3b")
        | reduction((128, 160, 64, 96), name="inception3c")
        | inception(224, (64, 96, 96, 128), average, 128, name="inception4a")
        | inception(192, (96, 128, 96, 128), average, 128, name="inception4b")
        | inception(160, (128, 160, 128, 160), average, 128, name="inception4c")
        | inception(96, (128, 192, 160, 192), average, 128, name="inception4d")
        | reduction((128, 192, 192, 256), name="inception4e")
        | inception(352, (192, 320, 160, 224), average, 128, name="inception5a")
        | inception(352, (192, 320, 192, 224), maximum, 128, name="inception5b")
    )
    top = ir.global_avg_pool2d() | ir.linear(classes, name="fc") | softmax
    return ir.network(x | top if include_top else x)
