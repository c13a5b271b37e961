"""Dense layers, norms, activations and dropout in PyTorch."""

from weightport.backends.source.syntax import Call, Expression, Keyword, Literal, call, compact, option, text
from weightport.backends.torch.emit.writer import Result, Value, Writer
from weightport.backends.torch.layout import per_channel
from weightport.ir import ops
from weightport.ir.shapes import Ints, channels_first, identity, permute

_MODULES = {
    "identity": "Identity", "relu": "ReLU", "relu6": "ReLU6", "leaky_relu": "LeakyReLU", "elu": "ELU", "celu": "CELU",
    "selu": "SELU", "gelu": "GELU", "gelu_tanh": "GELU", "silu": "SiLU", "mish": "Mish", "sigmoid": "Sigmoid",
    "hard_sigmoid": "Hardsigmoid", "hard_swish": "Hardswish", "log_sigmoid": "LogSigmoid", "tanh": "Tanh",
    "softplus": "Softplus", "softsign": "Softsign",
}  # fmt: skip
_IN_PLACE = ("relu", "relu6", "silu", "hard_swish")


def parameter(w: Writer, op: ops.Parameter) -> Result:
    zeros = call("torch.zeros", *(Literal(n, "channels") for n in op.shape) if op.shape else ("()",))
    made = call("nn.Parameter", zeros, option("requires_grad", w.node.trainable, True))
    return w.parameter(made), identity(len(op.shape))


def _with_last(layout: Ints, axes: Ints) -> Ints:
    """A layout that ends in these axes: this one, if it does."""
    return layout if set(layout[-len(axes) :]) == set(axes) else (*sorted(set(layout) - set(axes)), *axes)


def dense(w: Writer, op: ops.Dense, x: Value) -> Result:
    layout = _with_last(x.layout, (len(x.shape) - 1,))
    sizes = Literal(op.kernel[0], "in_features"), Literal(op.kernel[1], "out_features")
    return w.weighted(call("nn.Linear", *sizes, option("bias", op.bias, True)), w.arranged(x, layout)), layout


def _norm(
    op: ops.BatchNorm | ops.LayerNorm | ops.GroupNorm, name: str, sizes: list[Expression], *more: Keyword
) -> Call:
    affine = "elementwise_affine" if isinstance(op, ops.LayerNorm) else "affine"
    module = call(name, *sizes, option("eps", op.epsilon, 1e-5), *more, option(affine, op.scale or op.center, True))
    return module if op.scale == op.center else call("without", '"bias"' if op.scale else '"weight"', module)


def batch_norm(w: Writer, op: ops.BatchNorm, x: Value) -> Result:
    tensor, layout = w.image(x)
    name = "FrozenBatchNorm" if op.frozen else f"nn.BatchNorm{max(len(x.shape) - 2, 1)}d"
    momentum = option("momentum", round(1 - op.momentum, 12), 0.1)
    return w.weighted(_norm(op, name, [Literal(x.shape[-1], "channels")], momentum), tensor), layout


def layer_norm(w: Writer, op: ops.LayerNorm, x: Value) -> Result:
    rank = len(x.shape)
    feeds_dense = any(isinstance(reader.op, ops.Dense) for reader in w.job.graph.readers[w.node.name])
    if op.axes == (rank - 1,) and x.layout == channels_first(rank) != identity(rank) and not feeds_dense:
        return w.weighted(_norm(op, "ChannelNorm", [Literal(x.shape[-1], "channels")]), w.held(x)), x.layout
    layout = _with_last(identity(rank) if w.node.name in w.job.graph.shared else x.layout, op.axes)
    axes = layout[-len(op.axes) :]
    sizes = permute(x.shape, axes)
    module = _norm(op, "nn.LayerNorm", [Literal(sizes if len(sizes) > 1 else sizes[0], "channels")])
    return w.weighted(module, w.arranged(x, layout), tuple(map(op.axes.index, axes))), layout


def group_norm(w: Writer, op: ops.GroupNorm, x: Value) -> Result:
    tensor, layout = w.image(x)
    sizes: list[Expression] = [Literal(op.groups, "groups"), Literal(x.shape[-1], "channels")]
    return w.weighted(_norm(op, "nn.GroupNorm", sizes), tensor), layout


def _disposable(w: Writer) -> bool:
    """Whether the node's input is a new tensor of this block that nothing else needs, not even its own gradient."""
    source = w.job.graph[w.node.inputs[0]]
    fresh = isinstance(source.op, ops.Conv | ops.Dense | ops.BatchNorm) or source.op == ops.Elementwise("add")
    return fresh and source.scope == w.node.scope and w.job.graph.sole_reader(source.name) is not None


def activation(w: Writer, op: ops.Activation, x: Value) -> Result:
    if op.function not in _MODULES:
        return call(f"torch.{op.function}", w.held(x)), x.layout
    arguments: list[Expression] = [] if op.alpha is None else [Literal(op.alpha, "alpha")]
    if op.function == "gelu_tanh":
        arguments.append('approximate="tanh"')
    if op.function in _IN_PLACE:
        arguments.append(option("inplace", _disposable(w), False))
    return w.layer(call(f"nn.{_MODULES[op.function]}", *arguments), w.held(x)), x.layout


def clip(w: Writer, op: ops.Clip, x: Value) -> Result:
    if op.low is None and op.high is None:
        return w.held(x), x.layout
    return call(text("{}.clamp", w.held(x)), option("min", op.low, None), option("max", op.high, None)), x.layout


def prelu(w: Writer, op: ops.PRelu, x: Value) -> Result:
    tensor, layout = w.image(x)
    if per_channel(op):
        return w.weighted(call("nn.PReLU", Literal(op.shape[-1], "channels")), tensor), layout
    return w.weighted(call("ElementwisePReLU", Literal((op.shape[-1], *op.shape[:-1]), "shape")), tensor), layout


def softmax(w: Writer, op: ops.Softmax, x: Value) -> Result:
    module = call("nn.LogSoftmax" if op.log else "nn.Softmax", dim=x.layout.index(op.axis))
    return w.layer(module, w.held(x)), x.layout


def rescale(w: Writer, op: ops.Rescale, x: Value) -> Result:
    scale, offset = compact(op.scale), compact(op.offset)
    tensor, layout = w.image(x) if tuple in (type(scale), type(offset)) else (w.held(x), x.layout)
    return w.layer(call("Rescale", Literal(scale, "scale"), option("offset", offset, 0.0)), tensor), layout


def dropout(w: Writer, op: ops.Dropout, x: Value) -> Result:
    rate = Literal(op.rate, "dropout")
    if op.unit == "channel" and len(x.shape) > 2:
        tensor, layout = w.image(x)
        return w.layer(call(f"nn.Dropout{len(x.shape) - 2}d", rate), tensor), layout
    return w.layer(call("DropPath" if op.unit == "sample" else "nn.Dropout", rate), w.held(x)), x.layout
