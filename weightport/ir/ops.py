"""The closed set of ops.

Tensors are channels-last and axes are never negative. An op states its whole meaning, so no field has a
framework's default; `infer` gives the output shape and `weights` the shape of each weight, by role.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar, Literal, dataclass_transform, get_args

from weightport.ir.shapes import Ints, Padding, Pads, Shape, broadcast, expect, known, merge, product, slide, span

STATISTICS = ("mean", "variance")  # the weight roles that are measured rather than trained
OPS: dict[str, type["Op"]] = {}


@dataclass_transform(frozen_default=True)
class Op:
    """Subclasses are frozen dataclasses, registered under the name that the JSON form uses."""

    name: ClassVar[str]

    def __init_subclass__(cls, name: str) -> None:
        cls.name = name
        # Generating the three methods below for each op would take a fiftieth of a quick conversion.
        OPS[name] = dataclass(frozen=True, eq=False, repr=False)(cls)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((self.name, *vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in vars(self).items())})"

    def infer(self, *shapes: Shape) -> Shape:
        expect(len(shapes) == 1, f"takes one tensor, got {len(shapes)}")
        return self.output(shapes[0])

    def output(self, x: Shape) -> Shape:
        """`infer`, for the many ops that take one tensor."""
        return x

    def weights(self, *shapes: Shape) -> dict[str, Ints]:
        return {}


def _axes(axes: Ints, x: Shape) -> None:
    fits = axes and list(axes) == sorted(set(axes)) and axes[0] >= 0 and axes[-1] < len(x)
    expect(fits, f"axes {list(axes)} have to be distinct, ascending and below {len(x)}")


def _channels(x: Shape, expected: int) -> None:
    expect(len(x) > 1, "needs a batch axis and a channel axis")
    expect(x[-1] == expected, f"kernel expects {expected} input channels, got {x[-1]}")


def _affine(shape: Shape, scale: bool, center: bool) -> dict[str, Ints]:
    return {role: known(shape) for role, present in (("gamma", scale), ("beta", center)) if present}


def _linear(kernel: Ints, bias: bool, outputs: int) -> dict[str, Ints]:
    return {"kernel": kernel, "bias": (outputs,)} if bias else {"kernel": kernel}


class Input(Op, name="input"):
    """A float tensor that the caller gives. `shape` starts with the free batch axis."""

    shape: Shape

    def infer(self, *shapes: Shape) -> Shape:
        expect(self.shape and self.shape[0] is None, "the batch axis has to be free")
        return self.shape


class Parameter(Op, name="parameter"):
    """A free weight, without a batch axis. In a frozen node it is a large constant."""

    shape: Ints

    def infer(self, *shapes: Shape) -> Shape:
        return self.shape

    def weights(self, *shapes: Shape) -> dict[str, Ints]:
        return {"value": self.shape}


class Constant(Op, name="constant"):
    """A few numbers, in row-major order, that are written out in the source."""

    values: tuple[float, ...]
    shape: Ints

    def infer(self, *shapes: Shape) -> Shape:
        expect(len(self.values) == math.prod(self.shape), f"{len(self.values)} values do not fill {self.shape}")
        return self.shape


class Conv(Op, name="conv"):
    """Cross-correlation in 1 to 3 dimensions, with a kernel `[*window, in / groups, out]`."""

    kernel: Ints
    stride: Ints
    padding: Padding
    dilation: Ints
    groups: int
    bias: bool

    @property
    def span(self) -> Ints:
        return span(self.kernel[:-2], self.dilation)

    def output(self, x: Shape) -> Shape:
        expect(1 <= len(self.dilation) == len(self.kernel) - 2 <= 3, f"bad kernel {list(self.kernel)}")
        expect(min(*self.kernel, *self.dilation, self.groups) > 0, "sizes, dilations and groups have to be positive")
        expect(self.kernel[-1] % self.groups == 0, f"{self.groups} groups do not divide {self.kernel[-1]} outputs")
        _channels(x, self.kernel[-2] * self.groups)
        return (x[0], *slide(x[1:-1], self.span, self.stride, self.padding), self.kernel[-1])

    def weights(self, *shapes: Shape) -> dict[str, Ints]:
        return _linear(self.kernel, self.bias, self.kernel[-1])


class ConvTranspose(Op, name="conv_transpose"):
    """Transposed convolution, with a kernel `[*window, in, out / groups]`.

    `crop` is cut from the full result; a negative crop at the end extends it with zeros. The bias comes last.
    """

    kernel: Ints
    stride: Ints
    crop: Pads
    dilation: Ints
    groups: int
    bias: bool

    @property
    def span(self) -> Ints:
        return span(self.kernel[:-2], self.dilation)

    def output(self, x: Shape) -> Shape:
        ranks = {len(x) - 2, len(self.kernel) - 2, len(self.stride), len(self.crop), len(self.dilation)}
        expect(ranks in ({1}, {2}, {3}), f"kernel {list(self.kernel)} does not fit the number of axes")
        expect(min(*self.kernel, *self.stride, *self.dilation, self.groups) > 0, "sizes have to be positive")
        expect(all(before >= 0 for before, _ in self.crop), "only the end can be extended")
        expect(self.kernel[-2] % self.groups == 0, f"{self.groups} groups do not divide {self.kernel[-2]} inputs")
        _channels(x, self.kernel[-2])
        axes = zip(x[1:-1], self.span, self.stride, self.crop, strict=True)
        sizes = [None if n is None else (n - 1) * s + k - sum(crop) for n, k, s, crop in axes]
        return (x[0], *sizes, self.kernel[-1] * self.groups)

    def weights(self, *shapes: Shape) -> dict[str, Ints]:
        return _linear(self.kernel, self.bias, self.kernel[-1] * self.groups)


class Dense(Op, name="dense"):
    """A kernel `[in, out]` applied to the last axis."""

    kernel: Ints
    bias: bool

    def output(self, x: Shape) -> Shape:
        expect(len(self.kernel) == 2, f"bad kernel {list(self.kernel)}")
        _channels(x, self.kernel[0])
        return (*x[:-1], self.kernel[1])

    def weights(self, *shapes: Shape) -> dict[str, Ints]:
        return _linear(self.kernel, self.bias, self.kernel[1])


def _pooled(x: Shape, window: Ints, stride: Ints, padding: Padding) -> Shape:
    expect(1 <= len(window) <= 3, "pools have 1 to 3 dimensions")
    return (x[0], *slide(x[1:-1], window, stride, padding), x[-1])


class MaxPool(Op, name="max_pool"):
    """The largest real pixel of each window: padding never wins. See `ceil_padding` for `ceil_mode`."""

    window: Ints
    stride: Ints
    padding: Padding

    def output(self, x: Shape) -> Shape:
        return _pooled(x, self.window, self.stride, self.padding)


class AvgPool(Op, name="avg_pool"):
    """The mean of each window: over its real pixels, or with `count_padding` over its zero padding too."""

    window: Ints
    stride: Ints
    padding: Padding
    count_padding: bool

    def output(self, x: Shape) -> Shape:
        return _pooled(x, self.window, self.stride, self.padding)


class AdaptivePool(Op, name="adaptive_pool"):
    """Pool to a given size. Window `i` runs from `floor(i * n / size)` to `ceil((i + 1) * n / size)`."""

    kind: Literal["mean", "max"]
    size: Ints

    def output(self, x: Shape) -> Shape:
        expect(1 <= len(self.size) == len(x) - 2 <= 3, f"size {list(self.size)} does not fit the number of axes")
        return (x[0], *self.size, x[-1])


class Reduce(Op, name="reduce"):
    """Reduce over some axes. Over all spatial axes, this is a global pool."""

    kind: Literal["mean", "sum", "max", "min"]
    axes: Ints
    keepdims: bool

    def output(self, x: Shape) -> Shape:
        _axes(self.axes, x)
        return tuple(1 if i in self.axes else n for i, n in enumerate(x) if self.keepdims or i not in self.axes)


class BatchNorm(Op, name="batch_norm"):
    """Normalise each channel. `momentum` is the weight of the old statistics; `frozen` ones serve in training too."""

    epsilon: float
    momentum: float
    scale: bool
    center: bool
    frozen: bool

    def output(self, x: Shape) -> Shape:
        expect(2 <= len(x) <= 5, "takes 2 to 5 axes")
        return x

    def weights(self, *shapes: Shape) -> dict[str, Ints]:
        channels = shapes[0][-1:]
        return _affine(channels, self.scale, self.center) | dict.fromkeys(STATISTICS, known(channels))


class LayerNorm(Op, name="layer_norm"):
    """Normalise each sample over `axes`, which gamma and beta span."""

    axes: Ints
    epsilon: float
    scale: bool
    center: bool

    def output(self, x: Shape) -> Shape:
        _axes(self.axes, x)
        known(x[axis] for axis in self.axes)
        return x

    def weights(self, *shapes: Shape) -> dict[str, Ints]:
        return _affine(tuple(shapes[0][axis] for axis in self.axes), self.scale, self.center)


class GroupNorm(Op, name="group_norm"):
    """Normalise each sample over space and each group of channels. A group per channel is instance norm."""

    groups: int
    epsilon: float
    scale: bool
    center: bool

    def output(self, x: Shape) -> Shape:
        expect(len(x) > 1 and self.groups > 0, "needs channels and at least one group")
        expect(known(x[-1:])[0] % self.groups == 0, f"{self.groups} groups do not divide {x[-1]} channels")
        return x

    def weights(self, *shapes: Shape) -> dict[str, Ints]:
        return _affine(shapes[0][-1:], self.scale, self.center)


Function = Literal[
    "identity", "relu", "relu6", "leaky_relu", "elu", "celu", "selu", "gelu", "gelu_tanh", "silu", "mish",
    "sigmoid", "hard_sigmoid", "hard_swish", "log_sigmoid", "tanh", "softplus", "softsign",
    "abs", "negative", "square", "sqrt", "rsqrt", "exp", "log", "erf", "sin", "cos", "floor", "sign", "ones_like",
]  # fmt: skip
FUNCTIONS: tuple[Function, ...] = get_args(Function)
WITH_ALPHA = ("leaky_relu", "elu", "celu")


class Activation(Op, name="activation"):
    """A function of each element. `hard_sigmoid` is `clip(x / 6 + 0.5, 0, 1)`; `gelu` is the exact one."""

    function: Function
    alpha: float | None = None

    def output(self, x: Shape) -> Shape:
        expect(self.function in FUNCTIONS, f"unknown function {self.function!r}; choose from {', '.join(FUNCTIONS)}")
        expect((self.alpha is not None) == (self.function in WITH_ALPHA), f"alpha goes with {', '.join(WITH_ALPHA)}")
        return x


class Clip(Op, name="clip"):
    """Limit each element. None leaves that side open."""

    low: float | None
    high: float | None


class PRelu(Op, name="prelu"):
    """A leaky ReLU with learned slopes. `shape` is the input's without batch, with 1 on the axes that share."""

    shape: Ints

    def output(self, x: Shape) -> Shape:
        fits = len(self.shape) == len(x) - 1 and all(m in (1, n) for m, n in zip(self.shape, x[1:], strict=True))
        expect(fits, f"slopes {list(self.shape)} do not fit")
        return x

    def weights(self, *shapes: Shape) -> dict[str, Ints]:
        return {"alpha": self.shape}


class Softmax(Op, name="softmax"):
    """Softmax, or its logarithm, along one axis."""

    axis: int
    log: bool

    def output(self, x: Shape) -> Shape:
        _axes((self.axis,), x)
        return x


class Rescale(Op, name="rescale"):
    """`x * scale + offset`, each with one value or one per channel."""

    scale: tuple[float, ...]
    offset: tuple[float, ...]

    def output(self, x: Shape) -> Shape:
        expect(x and {len(self.scale), len(self.offset)} <= {1, x[-1]}, "needs one value, or one per channel")
        return x


Operator = Literal["add", "subtract", "multiply", "divide", "power", "maximum", "minimum", "greater"]


class Elementwise(Op, name="elementwise"):
    """Combine tensors from left to right, broadcasting as NumPy does. `greater` gives 1 or 0."""

    operator: Operator

    def infer(self, *shapes: Shape) -> Shape:
        expect(len(shapes) > 1, "takes at least two tensors")
        return reduce(broadcast, shapes)


class Einsum(Op, name="einsum"):
    """Einstein summation, with an explicit result and no ellipsis: `bij,bjk->bik`."""

    equation: str

    def infer(self, *shapes: Shape) -> Shape:
        operands, arrow, result = self.equation.partition("->")
        terms, letters = operands.split(","), operands.replace(",", "")
        fits = [len(term) for term in terms] == [len(shape) for shape in shapes] and set(result) <= set(letters)
        expect(arrow and letters.isascii() and letters.isalpha() and fits, f"{self.equation!r} does not fit")
        sizes: dict[str, int | None] = {}
        for letter, size in zip(letters, (n for shape in shapes for n in shape), strict=True):
            sizes[letter] = merge(sizes.get(letter), size)
        return tuple(sizes[letter] for letter in result)


class Concatenate(Op, name="concatenate"):
    """Join tensors along one axis."""

    axis: int

    def infer(self, *shapes: Shape) -> Shape:
        expect(len(shapes) > 1 and len({len(shape) for shape in shapes}) == 1, "takes several tensors of one rank")
        _axes((self.axis,), shapes[0])
        return tuple(
            reduce(merge, sizes) if axis != self.axis else None if None in sizes else sum(known(sizes))
            for axis, sizes in enumerate(zip(*shapes, strict=True))
        )


class Flatten(Op, name="flatten"):
    """One vector per sample, with the axes in `order`: (1, 2, 3) as Keras has it, (3, 1, 2) as PyTorch does."""

    order: Ints

    def output(self, x: Shape) -> Shape:
        expect(x and sorted(self.order) == list(range(1, len(x))), f"{self.order} does not order the sample's axes")
        return (x[0], product(x[1:]))


class Reshape(Op, name="reshape"):
    """Row-major reshape. A leading None keeps the first axis as it is, and one -1 takes what is left."""

    shape: Shape

    def output(self, x: Shape) -> Shape:
        kept = 1 if self.shape[:1] == (None,) else 0
        sizes, total = known(self.shape[kept:]), product(x[kept:])
        expect(sizes.count(-1) <= 1 and all(n > 0 or n == -1 for n in sizes), f"bad shape {list(self.shape)}")
        given = abs(math.prod(sizes))
        fits = total is None or (total % given == 0 if -1 in sizes else total == given)
        expect(fits, f"cannot be reshaped to {list(self.shape)}")
        return (*x[:kept], *(n if n != -1 else None if total is None else total // given for n in sizes))


class Transpose(Op, name="transpose"):
    """Reorder the axes."""

    permutation: Ints

    def output(self, x: Shape) -> Shape:
        expect(sorted(self.permutation) == list(range(len(x))), f"{self.permutation} does not order the axes")
        return tuple(x[axis] for axis in self.permutation)


Range = tuple[int | None, int | None, int]  # start, stop and a positive step, as in a Python slice
WHOLE: Range = (None, None, 1)


class Index(Op, name="index"):
    """NumPy's basic indexing, with an entry for every axis: a range, a position, or None for a new axis."""

    key: tuple[Range | int | None, ...]

    def output(self, x: Shape) -> Shape:
        expect(len(self.key) - self.key.count(None) == len(x), "needs an entry for every axis")
        sizes, result = iter(x), list[int | None]()
        for entry in self.key:
            n = 1 if entry is None else next(sizes)
            if entry is None:
                result.append(1)
            elif isinstance(entry, int):
                expect(n is None or -n <= entry < n, f"position {entry} is outside an axis of {n}")
            else:
                expect(entry[2] > 0, "steps have to be positive")
                result.append(None if n is None else len(range(n)[slice(*entry)]))
        return tuple(result)


class Take(Op, name="take"):
    """Pick fixed positions along one axis: a flip, a shuffle or a repeat."""

    axis: int
    indices: Ints

    def output(self, x: Shape) -> Shape:
        _axes((self.axis,), x)
        (size,) = known([x[self.axis]])
        expect(all(0 <= i < size for i in self.indices), f"indices have to lie in 0..{size - 1}")
        return (*x[: self.axis], len(self.indices), *x[self.axis + 1 :])


class Pad(Op, name="pad"):
    """Pad every axis, batch included. `reflect` leaves out the edge pixel and `symmetric` repeats it."""

    pads: Pads
    mode: Literal["constant", "reflect", "symmetric", "replicate", "circular"]
    value: float

    def output(self, x: Shape) -> Shape:
        expect(len(self.pads) == len(x) and all(min(pair) >= 0 for pair in self.pads), f"bad padding {self.pads}")
        return tuple(None if n is None else n + sum(pair) for n, pair in zip(x, self.pads, strict=True))


class Resize(Op, name="resize"):
    """Resample space to `size`, or with `relative` by those whole factors, without antialiasing.

    Output pixel `i` of `o` reads an input of `n` at `(i + 0.5) * n / o` (`half_pixel`), with the outermost centres
    aligned (`corners`, linear only) or at `floor(i * n / o)` (`floor`, nearest only).
    """

    size: Ints
    relative: bool
    method: Literal["nearest", "linear"]
    grid: Literal["half_pixel", "corners", "floor"]

    def output(self, x: Shape) -> Shape:
        expect(1 <= len(self.size) == len(x) - 2 <= 3, f"size {list(self.size)} does not fit the number of axes")
        expect(self.grid != {"nearest": "corners", "linear": "floor"}[self.method], "grid and method do not fit")
        scaled = (product(pair) for pair in zip(x[1:-1], self.size, strict=True))
        return (x[0], *(scaled if self.relative else self.size), x[-1])


class DepthToSpace(Op, name="depth_to_space"):
    """Spread channels over `factor`² pixels. They split as `(r, r, c)`, or with `channel_major` as `(c, r, r)`."""

    factor: int
    channel_major: bool

    def output(self, x: Shape) -> Shape:
        expect(len(x) == 4 and self.factor > 0, "takes images and a positive factor")
        channels, left = divmod(known(x[-1:])[0], self.factor**2)
        expect(left == 0, f"{self.factor}² does not divide {x[-1]} channels")
        return (x[0], product((x[1], self.factor)), product((x[2], self.factor)), channels)


class Dropout(Op, name="dropout"):
    """In training, zero a share of the elements, of the channels or of the samples, and scale up the rest."""

    rate: float
    unit: Literal["element", "channel", "sample"]

    def output(self, x: Shape) -> Shape:
        expect(0 <= self.rate < 1, f"the rate has to lie in [0, 1), got {self.rate}")
        return x
