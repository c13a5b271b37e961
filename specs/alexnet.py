"""AlexNet (Krizhevsky et al. 2012), torchvision's narrower form of it, and a small one for Oxford's 17 flowers."""

from weightport import ir
from weightport.ir import Graph, Layer, Tensor, conv2d, dropout, flatten, linear, normalisation, numbered
from weightport.ir.shapes import Shape

from .parts import channels, local_response_norm, relu, softmax, tanh

pool = ir.max_pool2d(3, 2, "valid")


def conv(kernel: list[int], stride: int = 1, padding: str | int = "same", groups: int = 1) -> Layer:
    return conv2d(kernel, stride, padding, groups=groups) | relu


def classify(x: Tensor, activation: Layer, classes: int) -> Tensor:
    hidden = linear(4096) | activation | dropout(0.5)
    return x | flatten() | numbered(hidden, hidden, linear(classes), name="classifier") | softmax


def alexnet_2012(input_shape: Shape = (224, 224, 3), classes: int = 1000, include_top: bool = True) -> Graph:
    x = ir.input(input_shape)
    x = x | numbered(
        conv([11, 11, channels(x), 96], 4, 2) | local_response_norm() | pool,
        conv([5, 5, 48, 256], groups=2) | local_response_norm() | pool,
        conv([3, 3, 256, 384]) | conv([3, 3, 192, 384], groups=2) | conv([3, 3, 192, 256], groups=2) | pool,
        name="features",
    )
    return ir.network(classify(x, relu, classes) if include_top else x)


def alexnet(input_shape: Shape = (224, 224, 3), classes: int = 1000, include_top: bool = True) -> Graph:
    x = ir.input(input_shape)
    x = x | numbered(
        conv([11, 11, channels(x), 64], 4, 2) | pool,
        conv([5, 5, 64, 192]) | pool,
        conv([3, 3, 192, 384]) | conv([3, 3, 384, 256]) | conv([3, 3, 256, 256]) | pool,
        name="features",
    )
    hidden = dropout(0.5) | linear(4096) | relu
    classifier = numbered(hidden, hidden, linear(classes), name="classifier")
    top = ir.adaptive_avg_pool2d(6, name="avgpool") | flatten(channel_major=True) | classifier
    return ir.network(x | top if include_top else x)


def alexnet_flowers(input_shape: Shape = (224, 224, 3), classes: int = 17, include_top: bool = True) -> Graph:
    x = ir.input(input_shape)
    x = x | numbered(
        conv([11, 11, channels(x), 96], 4, "valid") | pool | normalisation(),
        conv([5, 5, 96, 256], 1, "valid") | pool | normalisation(),
        conv([3, 3, 256, 256], 1, "valid") | conv([3, 3, 256, 384], 1, "valid"),
        conv([3, 3, 384, 384], 1, "valid") | pool | normalisation(),
        name="features",
    )
    return ir.network(classify(x, tanh, classes) if include_top else x)
