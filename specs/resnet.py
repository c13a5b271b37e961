"""ResNet (He et al. 2016): units that add a correction to their input."""

from collections.abc import Callable
from dataclasses import dataclass

from weightport import ir
from weightport.ir import Graph, Layer, Tensor, add, block, conv2d, max_pool2d, numbered
from weightport.ir.shapes import Shape

from .parts import Flavour, channels, nothing, relu


@dataclass(frozen=True)
class ResNet(Flavour):
    bias: bool = False
    stride_first: bool = False  # the paper strides in a bottleneck's first convolution, torchvision in its 3×3
    same: bool = False  # under a stride, "same" pads less before than after

    def padding(self, size: int) -> str | int:
        return "same" if self.same else size // 2

    def conv(self, size: int, inputs: int, outputs: int, stride: int = 1, name: str | None = None) -> Layer:
        return conv2d([size, size, inputs, outputs], stride, self.padding(size), bias=self.bias, name=name)


KERAS = ResNet(epsilon=1.001e-5, bias=True, stride_first=True)
TORCH = ResNet(epsilon=1e-5, momentum=0.9, output=nothing)
TEXTBOOK = ResNet(same=True)


def add_shortcut(x: Tensor, y: Tensor, f: ResNet, stride: int) -> Tensor:
    if channels(x) != channels(y):
        x = x | numbered(f.conv(1, channels(x), channels(y), stride), f.norm(), name="downsample")
    return add([x, y]) | relu


@block
def basic_block(x: Tensor, f: ResNet, width: int, stride: int) -> Tensor:
    y = x | f.conv(3, channels(x), width, stride, "conv1") | f.norm("bn1") | relu
    y = y | f.conv(3, width, width, 1, "conv2") | f.norm("bn2")
    return add_shortcut(x, y, f, stride)


@block
def bottleneck(x: Tensor, f: ResNet, width: int, stride: int) -> Tensor:
    first, second = (stride, 1) if f.stride_first else (1, stride)
    y = x | f.conv(1, channels(x), width, first, "conv1") | f.norm("bn1") | relu
    y = y | f.conv(3, width, width, second, "conv2") | f.norm("bn2") | relu
    y = y | f.conv(1, width, 4 * width, 1, "conv3") | f.norm("bn3")
    return add_shortcut(x, y, f, stride)


UNITS: dict[int, tuple[Callable[..., Layer], tuple[int, ...]]] = {
    18: (basic_block, (2, 2, 2, 2)),
    34: (basic_block, (3, 4, 6, 3)),
    50: (bottleneck, (3, 4, 6, 3)),
    101: (bottleneck, (3, 4, 23, 3)),
    152: (bottleneck, (3, 8, 36, 3)),
}


def resnet(
    f: ResNet, depth: int, input_shape: Shape = (224, 224, 3), classes: int = 1000, include_top: bool = True
) -> Graph:
    unit, counts = UNITS[depth]
    x = ir.input(input_shape)
    x = x | f.conv(7, channels(x), 64, 2, "conv1") | f.norm("bn1") | relu
    x = x | max_pool2d(3, 2, f.padding(3), name="maxpool")
    for stage, count in enumerate(counts):
        units = [unit(f, 64 * 2**stage, 2 if stage and not i else 1) for i in range(count)]
        x = x | numbered(*units, name=f"layer{stage + 1}")
    top = ir.global_avg_pool2d() | ir.linear(classes, name="fc") | f.output
    return ir.network(x | top if include_top else x)
