"""Convolutions, dense layers and normalisations."""

from collections.abc import Sequence
from typing import Any

from weightport.backends.torch.read import views
from weightport.backends.torch.read.call import Call, reads
from weightport.backends.torch.read.pointwise import combine, each, times
from weightport.backends.torch.read.values import Static, View, refuse_unless
from weightport.ir import ops
from weightport.ir.shapes import Ints, Padding, Pads
from weightport.ir.tensor import Tensor


def per_axis(sizes: int | Sequence[int], rank: int) -> Ints:
    """ATen lets one number stand for every axis."""
    sizes = (sizes,) if isinstance(sizes, int) else tuple(sizes)
    return sizes * rank if len(sizes) == 1 else sizes


def with_earlier_padding(x: Tensor, pads: Pads, value: float) -> tuple[Tensor, Pads]:
    """Take a padding with `value` just before a layer into that layer, which Keras can often do by itself."""
    op = x.op
    if not (
        isinstance(op, ops.Pad) and (op.mode, op.value, op.pads[0], op.pads[-1]) == ("constant", value, (0, 0), (0, 0))
    ):
        return x, pads
    return x.inputs[0], tuple((a + c, b + d) for (a, b), (c, d) in zip(pads, op.pads[1:-1], strict=True))


@reads("Layers", "conv1d", "conv2d", "conv3d")
def _conv(
    call: Call, x: View, weight: Static, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> View:
    outputs, inputs, *window = weight.shape
    rank = len(window)
    x = call.image(x, rank)
    pads: Padding = "same"
    tensor = x.tensor
    if padding != "same":
        sides = tuple((p, p) for p in per_axis(0 if padding == "valid" else padding, rank))
        tensor, pads = with_earlier_padding(tensor, sides, 0.0)
    op = ops.Conv(
        (*window, inputs, outputs), per_axis(stride, rank), pads, per_axis(dilation, rank), groups, bool(bias)
    )
    return x.holding(call.layer(op, tensor, kernel=weight, bias=bias))


@reads("Layers", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def _conv_transpose(
    call: Call,
    x: View,
    weight: Static,
    bias: Any,
    stride: Any,
    padding: Any,
    output_padding: Any,
    groups: int,
    dilation: Any,
) -> View:
    inputs, outputs, *window = weight.shape
    rank = len(window)
    x = call.image(x, rank)
    crop = tuple(
        (p, p - extra) for p, extra in zip(per_axis(padding, rank), per_axis(output_padding, rank), strict=True)
    )
    kernel = (*window, inputs, outputs)
    op = ops.ConvTranspose(kernel, per_axis(stride, rank), crop, per_axis(dilation, rank), groups, bool(bias))
    return x.holding(call.layer(op, x.tensor, kernel=weight, bias=bias))


def dense(call: Call, x: View, weight: Static, bias: Any) -> View:
    refuse_unless(x.batch_dim != x.rank - 1, "works across the samples of a batch")
    shape, dim = (*x.shape[:-1], weight.shape[0]), x.batch_dim
    # Rows that were merged with the batch need not be merged here.
    x = x.regrouped((*x.axes[:dim], *((axis,) for axis in x.axes[dim]), *x.axes[dim + 1 :]))
    last = x.rank - 1
    x = call.arranged(x, (*(dim for dim in views.natural_order(x) if dim != last), last))
    op = ops.Dense(weight.shape[::-1], bool(bias))
    return call.reshaped(x.holding(call.layer(op, x.tensor, kernel=weight, bias=bias)), shape)


def _affine(weight: Any, bias: Any) -> tuple[Any, Any]:
    """A norm's gamma and beta, without one that is only a constant standing for none."""
    gamma, beta = (
        None if isinstance(w, Static) and not (w.is_parameter or w.weight.origin) and (w.value == neutral).all() else w
        for w, neutral in ((weight, 1), (bias, 0))
    )
    return gamma, beta


@reads("Layers", "batch_norm")
def _batch_norm(
    call: Call,
    x: View,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> View:
    refuse_unless(not training, "uses the statistics of the batch in eval mode too, so each sample depends on the rest")
    x, module = call.image(x), call.module
    weight, bias = _affine(weight, bias)
    # Eval mode shows nothing of what a bare F.batch_norm does in training: go by its weights and its module's name.
    is_layer = hasattr(module, "track_running_stats")
    learns = is_layer or any(getattr(w, "is_parameter", False) for w in (weight, bias))
    frozen = module in call.context.watch.frozen or not learns or "Frozen" in type(module).__name__
    cumulative = is_layer and module.momentum is None
    op = ops.BatchNorm(eps, 0.9 if cumulative else round(1 - momentum, 12), bool(weight), bool(bias), frozen)
    tensor = call.layer(op, x.tensor, gamma=weight, beta=bias, mean=running_mean, variance=running_var)
    if cumulative:
        call.remark(tensor, "averages its statistics over all batches in the source, and with a momentum of 0.1 here")
    return x.holding(tensor)


@reads("Layers", "group_norm")
def _group_norm(call: Call, x: View, num_groups: int, weight: Any, bias: Any, eps: float) -> View:
    x = call.image(x)
    weight, bias = _affine(weight, bias)
    op = ops.GroupNorm(num_groups, eps, bool(weight), bool(bias))
    return x.holding(call.layer(op, x.tensor, gamma=weight, beta=bias))


@reads("Layers", "instance_norm")
def _instance_norm(
    call: Call,
    x: View,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Any:
    if use_input_stats:
        return _group_norm(call, x, x.shape[1], weight, bias, eps)
    y = _batch_norm(call, x, weight, bias, running_mean, running_var, False, momentum, eps)
    call.remark(y.tensor, "is an instance norm with running statistics, and trains as a batch norm here")
    return y


@reads("Layers", "layer_norm")
def _layer_norm(call: Call, x: View, normalized_shape: Ints, weight: Any, bias: Any, eps: float) -> View:
    x = call.plain(x)
    axes = [x.axis(dim) for dim in range(-len(normalized_shape), 0)]
    order = tuple(sorted(range(len(axes)), key=axes.__getitem__))
    gamma, beta = (w.transposed(order) if isinstance(w, Static) else w for w in _affine(weight, bias))
    op = ops.LayerNorm(tuple(sorted(axes)), eps, bool(gamma), bool(beta))
    return x.holding(call.layer(op, x.tensor, gamma=gamma, beta=beta))


@reads("Layers", "rms_norm")
def _rms_norm(call: Call, x: View, normalized_shape: Ints, weight: Any, eps: float | None) -> Any:
    import torch

    x = call.plain(x)
    axes = tuple(sorted(x.axis(dim) for dim in range(-len(normalized_shape), 0)))
    power = each(call, each(call, x, ops.Activation("square")), ops.Reduce("mean", axes, True))
    power = combine(call, "add", power, torch.finfo(call.step.example.dtype).eps if eps is None else eps)
    return times(call, times(call, x, each(call, power, ops.Activation("rsqrt"))), weight or 1)
