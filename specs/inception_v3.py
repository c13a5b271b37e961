"""InceptionV3 (Szegedy et al. 2016). Kernels are `[height, width, in, out]`; the names are torchvision's."""

from dataclasses import dataclass

from weightport import ir
from weightport.ir import Graph, Layer, Tensor, avg_pool2d, block, concatenate, conv2d, max_pool2d
from weightport.ir.shapes import Shape

from .parts import Flavour, channels, nothing, relu, standard_to_signed


@dataclass(frozen=True)
class Inception(Flavour):
    count_padding: bool = False
    dropout: Layer = nothing


KERAS = Inception(scale=False)
TORCH = Inception(momentum=0.9, output=nothing, count_padding=True, dropout=ir.dropout(0.5))


@block
def conv2d_bn(f: Inception, kernel: list[int], stride: int = 1, padding: str = "same") -> Layer:
    return conv2d(kernel, stride, padding, bias=False) | f.norm("bn") | relu


def branch(x: Tensor, f: Inception, name: str, *kernels: list[int], halve: bool = False) -> Tensor:
    """Convolutions in a row, the last of which may halve the grid."""
    for i, kernel in enumerate(kernels, 1):
        geometry = (2, "valid") if halve and i == len(kernels) else (1, "same")
        x = x | conv2d_bn(f, kernel, *geometry, name=f"{name}_{i}" if len(kernels) > 1 else name)
    return x


def pooled(x: Tensor, f: Inception, width: int) -> Tensor:
    return branch(x | avg_pool2d(3, 1, count_padding=f.count_padding), f, "branch_pool", [1, 1, channels(x), width])


def forked(x: Tensor, f: Inception, name: str) -> Tensor:
    halves = [branch(x, f, f"{name}a", [1, 3, 384, 384]), branch(x, f, f"{name}b", [3, 1, 384, 384])]
    return concatenate(halves, name=name)


@block
def mix_typ1(x: Tensor, f: Inception, pool: int) -> Tensor:
    c = channels(x)
    one = branch(x, f, "branch1x1", [1, 1, c, 64])
    five = branch(x, f, "branch5x5", [1, 1, c, 48], [5, 5, 48, 64])
    double = branch(x, f, "branch3x3dbl", [1, 1, c, 64], [3, 3, 64, 96], [3, 3, 96, 96])
    return concatenate([one, five, double, pooled(x, f, pool)])


@block
def mix_typ3(x: Tensor, f: Inception) -> Tensor:
    three = branch(x, f, "branch3x3", [3, 3, 288, 384], halve=True)
    double = branch(x, f, "branch3x3dbl", [1, 1, 288, 64], [3, 3, 64, 96], [3, 3, 96, 96], halve=True)
    return concatenate([three, double, x | max_pool2d(3, 2, "valid")])


@block
def mix_typ4(x: Tensor, f: Inception, s: int) -> Tensor:
    one = branch(x, f, "branch1x1", [1, 1, 768, 192])
    seven = branch(x, f, "branch7x7", [1, 1, 768, s], [1, 7, s, s], [7, 1, s, 192])
    double = branch(x, f, "branch7x7dbl", [1, 1, 768, s], [7, 1, s, s], [1, 7, s, s], [7, 1, s, s], [1, 7, s, 192])
    return concatenate([one, seven, double, pooled(x, f, 192)])


@block
def mix_typ8(x: Tensor, f: Inception, s: int = 192) -> Tensor:
    three = branch(x, f, "branch3x3", [1, 1, 768, s], [3, 3, s, 320], halve=True)
    seven = branch(x, f, "branch7x7x3", [1, 1, 768, s], [1, 7, s, s], [7, 1, s, s], [3, 3, s, s], halve=True)
    return concatenate([three, seven, x | max_pool2d(3, 2, "valid")])


@block
def mix_typ9(x: Tensor, f: Inception) -> Tensor:
    c = channels(x)
    one = branch(x, f, "branch1x1", [1, 1, c, 320])
    three = forked(branch(x, f, "branch3x3_1", [1, 1, c, 384]), f, "branch3x3_2")
    double = forked(branch(x, f, "branch3x3dbl", [1, 1, c, 448], [3, 3, 448, 384]), f, "branch3x3dbl_3")
    return concatenate([one, three, double, pooled(x, f, 192)])


@block
def auxiliary_head(x: Tensor, f: Inception, classes: int) -> Tensor:
    x = x | avg_pool2d(5, 3, "valid") | conv2d_bn(f, [1, 1, 768, 128], name="conv0")
    x = x | conv2d_bn(f, [5, 5, 128, 768], 1, "valid", name="conv1")
    return x | ir.global_avg_pool2d() | ir.linear(classes, name="fc")


def inception_v3(
    f: Inception,
    input_shape: Shape = (299, 299, 3),
    classes: int = 1000,
    include_top: bool = True,
    aux: bool = False,
    transform_input: bool = False,
) -> Graph:
    x = ir.input(input_shape) | (standard_to_signed() if transform_input else nothing)
    middle = (
        x
        | conv2d_bn(f, [3, 3, channels(x), 32], 2, "valid", name="Conv2d_1a_3x3")
        | conv2d_bn(f, [3, 3, 32, 32], 1, "valid", name="Conv2d_2a_3x3")
        | conv2d_bn(f, [3, 3, 32, 64], name="Conv2d_2b_3x3")
        | max_pool2d(3, 2, "valid", name="maxpool1")
        | conv2d_bn(f, [1, 1, 64, 80], name="Conv2d_3b_1x1")
        | conv2d_bn(f, [3, 3, 80, 192], 1, "valid", name="Conv2d_4a_3x3")
        | max_pool2d(3, 2, "valid", name="maxpool2")
        | mix_typ1(f, 32, name="Mixed_5b")
        | mix_typ1(f, 64, name="Mixed_5c")
        | mix_typ1(f, 64, name="Mixed_5d")
        | mix_typ3(f, name="Mixed_6a")
        | mix_typ4(f, 128, name="Mixed_6b")
        | mix_typ4(f, 160, name="Mixed_6c")
        | mix_typ4(f, 160, name="Mixed_6d")
        | mix_typ4(f, 192, name="Mixed_6e")
    )
    heads = [middle | auxiliary_head(f, classes, name="AuxLogits")] if aux else []
    x = middle | mix_typ8(f, name="Mixed_7a") | mix_typ9(f, name="Mixed_7b") | mix_typ9(f, name="Mixed_7c")
    top = ir.global_avg_pool2d() | f.dropout | ir.linear(classes, name="fc") | f.output
    return ir.network([x | top if include_top else x, *heads])
