"""VGG (Simonyan and Zisserman 2015): stacks of 3×3 convolutions, each stack ending in a pool."""

from dataclasses import dataclass, replace

from weightport import ir
from weightport.ir import Graph, Layer, conv2d, dropout, flatten, linear, max_pool2d, numbered
from weightport.ir.shapes import Shape

from .parts import Flavour, channels, nothing, relu

DEPTHS = {16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
PIXEL_BY_PIXEL = flatten()
CHANNEL_BY_CHANNEL = ir.adaptive_avg_pool2d(7, name="avgpool") | flatten(channel_major=True)


@dataclass(frozen=True)
class VGG(Flavour):
    padding: str = "same"
    norm_convs: bool = False
    norm_pools: bool = False
    flatten: Layer = PIXEL_BY_PIXEL
    dropout: Layer = nothing


KERAS = VGG()
TORCH = VGG(epsilon=1e-5, momentum=0.9, output=nothing, flatten=CHANNEL_BY_CHANNEL, dropout=dropout(0.5))
TORCH_BN = replace(TORCH, norm_convs=True)
FLOWERS = VGG(padding="valid", norm_pools=True, dropout=dropout(0.5))


def stacks(f: VGG, width: int, depths: tuple[int, ...]) -> Layer:
    layers = nothing
    for depth, out in zip(depths, (64, 128, 256, 512, 512), strict=True):
        for _ in range(depth):
            layers |= conv2d([3, 3, width, out], 1, f.padding) | (f.norm() if f.norm_convs else nothing) | relu
            width = out
        layers |= max_pool2d(2, 2, "valid") | (f.norm() if f.norm_pools else nothing)
    return layers


def vgg(f: VGG, depth: int, input_shape: Shape = (224, 224, 3), classes: int = 1000, include_top: bool = True) -> Graph:
    x = ir.input(input_shape)
    x = x | numbered(stacks(f, channels(x), DEPTHS[depth]), name="features")
    hidden = linear(4096) | relu | f.dropout
    top = f.flatten | numbered(hidden, hidden, linear(classes), name="classifier") | f.output
    return ir.network(x | top if include_top else x)


def vgg_flowers(input_shape: Shape = (224, 224, 3), classes: int = 17, include_top: bool = True) -> Graph:
    return vgg(FLOWERS, 16, input_shape, classes, include_top)
