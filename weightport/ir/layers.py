"""The builder's layers, under Owl's names and with its default of `same` padding."""

from collections.abc import Sequence
from typing import Literal

from weightport.errors import ShapeError
from weightport.ir import ops
from weightport.ir.builder import Layer, layer, node
from weightport.ir.shapes import Ints, Padding, ceil_padding, channels_first, identity, known
from weightport.ir.tensor import Tensor

Size = int | Sequence[int]
PaddingArgument = str | int | Sequence[int | Sequence[int]]  # "same", "valid", pixels, or pixels per axis or side


def _pair(size: Size) -> Ints:
    return (size, size) if isinstance(size, int) else tuple(size)


def _padding(padding: PaddingArgument) -> Padding:
    if padding == "same":
        return "same"
    if isinstance(padding, str) and padding != "valid":
        raise ShapeError(f'padding is "same", "valid" or a number of pixels, got {padding!r}')
    axes = (0, 0) if isinstance(padding, str) else (padding, padding) if isinstance(padding, int) else padding
    return tuple((_pair(axis)[0], _pair(axis)[1]) for axis in axes)


def _fixed(op: ops.Op, name: str | None) -> Layer:
    return layer(lambda x: node(op, x, name=name))


def input(shape: Sequence[int | None], name: str = "input") -> Tensor:
    """An input of `[height, width, channels]`. Height and width may be None."""
    return node(ops.Input((None, *shape)), name=name)


def parameter(shape: Sequence[int], name: str | None = None) -> Tensor:
    """A free trainable tensor."""
    return node(ops.Parameter(tuple(shape)), name=name)


def conv2d(
    kernel: Sequence[int],
    stride: Size = 1,
    padding: PaddingArgument = "same",
    *,
    bias: bool = True,
    dilation: Size = 1,
    groups: int = 1,
    name: str | None = None,
) -> Layer:
    """Convolution with a kernel of `[height, width, in / groups, out]`."""
    return _fixed(ops.Conv(tuple(kernel), _pair(stride), _padding(padding), _pair(dilation), groups, bias), name)


def linear(outputs: int, *, bias: bool = True, name: str | None = None) -> Layer:
    """A dense layer on the last axis."""
    return layer(lambda x: node(ops.Dense((*known(x.shape[-1:]), outputs), bias), x, name=name))


def fully_connected(outputs: int, *, bias: bool = True, name: str | None = None) -> Layer:
    """`flatten`, then `linear`."""
    return flatten() | linear(outputs, bias=bias, name=name)


def normalisation(
    epsilon: float = 1e-3, momentum: float = 0.99, *, scale: bool = True, center: bool = True, name: str | None = None
) -> Layer:
    """Batch normalisation. `momentum` is the weight of the old statistics."""
    return _fixed(ops.BatchNorm(epsilon, momentum, scale, center, frozen=False), name)


def activation(
    function: ops.Function | Literal["softmax", "log_softmax"], alpha: float | None = None, *, name: str | None = None
) -> Layer:
    """A function of each element, or a softmax over the last axis."""
    if function == "softmax" or function == "log_softmax":
        return layer(lambda x: node(ops.Softmax(len(x.shape) - 1, function == "log_softmax"), x, name=name))
    return _fixed(ops.Activation(function, alpha), name)


def _pool(window: Size, stride: Size | None, padding: PaddingArgument, ceil: bool) -> tuple[Ints, Ints, Padding]:
    sizes, steps, pads = _pair(window), _pair(window if stride is None else stride), _padding(padding)
    if ceil and pads != "same":
        pads = ceil_padding(tuple(before for before, _ in pads), sizes, steps)
    return sizes, steps, pads


def max_pool2d(
    window: Size,
    stride: Size | None = None,
    padding: PaddingArgument = "same",
    *,
    ceil: bool = False,
    name: str | None = None,
) -> Layer:
    """Max pooling. The stride defaults to the window; `ceil` keeps a last window that overhangs."""
    return _fixed(ops.MaxPool(*_pool(window, stride, padding, ceil)), name)


def avg_pool2d(
    window: Size,
    stride: Size | None = None,
    padding: PaddingArgument = "same",
    *,
    count_padding: bool = False,
    name: str | None = None,
) -> Layer:
    """Average pooling. The stride defaults to the window."""
    return _fixed(ops.AvgPool(*_pool(window, stride, padding, False), count_padding), name)


def adaptive_avg_pool2d(size: Size, *, name: str | None = None) -> Layer:
    """Average pooling to a given size."""
    return _fixed(ops.AdaptivePool("mean", _pair(size)), name)


def global_avg_pool2d(*, keepdims: bool = False, name: str = "avg_pool") -> Layer:
    """The mean of each channel."""
    return _fixed(ops.Reduce("mean", (1, 2), keepdims), name)


def global_max_pool2d(*, keepdims: bool = False, name: str = "max_pool") -> Layer:
    """The maximum of each channel."""
    return _fixed(ops.Reduce("max", (1, 2), keepdims), name)


def padding2d(padding: int | Sequence[int | Sequence[int]], *, name: str | None = None) -> Layer:
    """Pad height and width with zeros."""
    pads = _padding(padding)
    assert pads != "same"
    return _fixed(ops.Pad(((0, 0), *pads, (0, 0)), "constant", 0.0), name)


def upsampling2d(factor: Size = 2, method: Literal["nearest", "linear"] = "nearest", name: str | None = None) -> Layer:
    """Enlarge height and width by whole factors."""
    return _fixed(ops.Resize(_pair(factor), True, method, "half_pixel"), name)


def rescale(scale: float | Sequence[float], offset: float | Sequence[float] = 0.0, name: str | None = None) -> Layer:
    """`x * scale + offset`, each with one value or one per channel."""
    scales, offsets = (tuple(map(float, v)) if isinstance(v, Sequence) else (float(v),) for v in (scale, offset))
    return _fixed(ops.Rescale(scales, offsets), name)


def dropout(rate: float, *, name: str | None = None) -> Layer:
    """Zero this share of the elements in training."""
    return _fixed(ops.Dropout(rate, "element"), name)


def flatten(*, channel_major: bool = False, name: str | None = None) -> Layer:
    """One vector per sample: pixel by pixel, or as in PyTorch channel by channel."""
    order = channels_first if channel_major else identity
    return layer(lambda x: node(ops.Flatten(order(len(x.shape))[1:]), x, name=name))


def reshape(shape: Sequence[int], *, name: str | None = None) -> Layer:
    """Reshape each sample."""
    return _fixed(ops.Reshape((None, *shape)), name)


def concatenate(tensors: Sequence[Tensor], axis: int = -1, *, name: str | None = None) -> Tensor:
    """Join tensors, by default along their channels."""
    return node(ops.Concatenate(axis + len(tensors[0].shape) if axis < 0 else axis), *tensors, name=name)


def add(tensors: Sequence[Tensor | float], *, name: str | None = None) -> Tensor:
    """The sum of tensors."""
    return node(ops.Elementwise("add"), *tensors, name=name)


def mul(tensors: Sequence[Tensor | float], *, name: str | None = None) -> Tensor:
    """The elementwise product of tensors."""
    return node(ops.Elementwise("multiply"), *tensors, name=name)
