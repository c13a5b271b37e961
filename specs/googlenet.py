"""GoogLeNet, as published (Szegedy et al. 2015) and as torchvision has it."""

from dataclasses import dataclass

from weightport import ir
from weightport.ir import Graph, Layer, Tensor, block, concatenate, conv2d, dropout, linear, max_pool2d, numbered
from weightport.ir.shapes import Shape

from .parts import Flavour, channels, local_response_norm, nothing, relu, standard_to_signed


@dataclass(frozen=True)
class GoogLeNet(Flavour):
    paper: bool = True  # biases and response norms, not batch norms; "same" padding, not pools that round up
    wide: int = 5  # the kernel of the "5×5" branch
    last_pool: int = 3
    dropout: float = 0.4

    def pool(self, size: int, name: str) -> Layer:
        return max_pool2d(size, 2, "same" if self.paper else "valid", ceil=True, name=name)


PAPER = GoogLeNet()
TORCH = GoogLeNet(momentum=0.9, output=nothing, paper=False, wide=3, last_pool=2, dropout=0.2)


@block
def conv_unit(x: Tensor, f: GoogLeNet, size: int, width: int, stride: int = 1) -> Tensor:
    kernel = [size, size, channels(x), width]
    if f.paper:
        return x | conv2d(kernel, stride) | relu
    return x | conv2d(kernel, stride, size // 2, bias=False) | f.norm("bn") | relu


@block
def inception(x: Tensor, f: GoogLeNet, one: int, to3: int, three: int, to5: int, five: int, pool: int) -> Tensor:
    return concatenate(
        [
            x | conv_unit(f, 1, one, name="branch1"),
            x | numbered(conv_unit(f, 1, to3), conv_unit(f, 3, three), name="branch2"),
            x | numbered(conv_unit(f, 1, to5), conv_unit(f, f.wide, five), name="branch3"),
            x | numbered(max_pool2d(3, 1), conv_unit(f, 1, pool), name="branch4"),
        ]
    )


@block
def auxiliary_head(x: Tensor, f: GoogLeNet, classes: int) -> Tensor:
    x = x | (ir.avg_pool2d(5, 3, "valid") if f.paper else ir.adaptive_avg_pool2d(4))
    x = x | conv_unit(f, 1, 128, name="conv") | ir.flatten(channel_major=not f.paper)
    return x | linear(1024, name="fc1") | relu | dropout(0.7) | linear(classes, name="fc2") | f.output


def googlenet(
    f: GoogLeNet,
    input_shape: Shape = (224, 224, 3),
    classes: int = 1000,
    include_top: bool = True,
    aux: bool = False,
    transform_input: bool = False,
) -> Graph:
    norm = local_response_norm(name="lrn") if f.paper else nothing
    x = ir.input(input_shape) | (standard_to_signed() if transform_input else nothing)
    x = x | conv_unit(f, 7, 64, 2, name="conv1") | f.pool(3, "maxpool1") | norm
    x = x | conv_unit(f, 1, 64, name="conv2") | conv_unit(f, 3, 192, name="conv3") | norm | f.pool(3, "maxpool2")
    x = x | inception(f, 64, 96, 128, 16, 32, 32, name="inception3a")
    x = x | inception(f, 128, 128, 192, 32, 96, 64, name="inception3b") | f.pool(3, "maxpool3")
    x = early = x | inception(f, 192, 96, 208, 16, 48, 64, name="inception4a")
    x = x | inception(f, 160, 112, 224, 24, 64, 64, name="inception4b")
    x = x | inception(f, 128, 128, 256, 24, 64, 64, name="inception4c")
    x = late = x | inception(f, 112, 144, 288, 32, 64, 64, name="inception4d")
    x = x | inception(f, 256, 160, 320, 32, 128, 128, name="inception4e") | f.pool(f.last_pool, "maxpool4")
    x = x | inception(f, 256, 160, 320, 32, 128, 128, name="inception5a")
    x = x | inception(f, 384, 192, 384, 48, 128, 128, name="inception5b")
    if include_top:
        x = x | ir.global_avg_pool2d() | dropout(f.dropout) | linear(classes, name="fc") | f.output
    heads = [auxiliary_head(y, f, classes, name=f"aux{i}") for i, y in ((1, early), (2, late)) if aux]
    return ir.network([x, *(heads if f.paper else reversed(heads))])  # torchvision returns the later head first
