"""Dense layers, norms, activations and dropout in Keras."""

from weightport.backends.keras.emit.writer import Result, Value, Writer, setting
from weightport.backends.source.syntax import Keyword, compact, option
from weightport.ir import ops

_SAME_NAME = ("relu", "relu6", "selu", "gelu", "silu", "mish", "sigmoid", "hard_sigmoid", "log_sigmoid", "tanh")
_NAMES = {name: name for name in (*_SAME_NAME, "softplus", "softsign")} | {"hard_swish": "hard_silu"}


def parameter(w: Writer, op: ops.Parameter) -> Result:
    """No built-in layer holds a free weight, so it is the kernel of an `EinsumDense` whose input is a single 1."""
    rank, first = len(w.anchor.shape), (None, 1, 1)
    middle = (0,) * (rank - 2)
    corner = w.apply(ops.Index((first, *middle, first if rank > 1 else None)), w.anchor)
    shape = op.shape or (1,)
    letters = "cdefghij"[: len(shape)]
    w.weights["value"] = w.weights["value"].reshape((1, *shape))
    settings = setting("equation", f"ab,b{letters}->a{letters}"), setting("output_shape", shape)
    step = w.layer("EinsumDense", w.apply(ops.Activation("ones_like"), corner), *settings, positional=2)
    rest = [ops.WHOLE if op.shape else 0 for _ in shape]
    return w.apply(ops.Index((0, *rest)), Value(step.variable, (None, *shape), step))


def fused_activation(w: Writer, op: ops.Op) -> Keyword:
    """The `activation` of a convolution or dense layer: the one that alone reads its result, in the same block."""
    reader = w.job.graph.sole_reader(w.node.name)
    free = op is w.node.op and w.node.name not in w.job.graph.shared
    if free and reader and reader.scope == w.node.scope and getattr(reader.op, "function", None) in _NAMES:
        assert isinstance(reader.op, ops.Activation)
        w.job.fused.add(reader.name)
        return option("activation", _NAMES[reader.op.function], None)
    return option("activation", None, None)


def dense(w: Writer, op: ops.Dense, x: Value) -> Result:
    settings = setting("units", op.kernel[1]), fused_activation(w, op), option("use_bias", op.bias, True)
    return w.layer("Dense", x, *settings, positional=1)


def _affine(op: ops.BatchNorm | ops.LayerNorm | ops.GroupNorm) -> list[Keyword]:
    return [option("epsilon", op.epsilon, 1e-3), option("center", op.center, True), option("scale", op.scale, True)]


def batch_norm(w: Writer, op: ops.BatchNorm, x: Value) -> Result:
    settings = [option("momentum", round(op.momentum, 12), 0.99), *_affine(op)]
    if op.frozen and w.node.trainable and (op.scale or op.center):
        return w.layer("BatchNormalization", x, *settings, training=False)
    return w.layer("BatchNormalization", x, *settings, option("trainable", w.node.trainable and not op.frozen, True))


def layer_norm(w: Writer, op: ops.LayerNorm, x: Value) -> Result:
    axis = -1 if op.axes == (len(x.shape) - 1,) else list(op.axes)
    return w.layer("LayerNormalization", x, option("axis", axis, -1), *_affine(op))


def group_norm(w: Writer, op: ops.GroupNorm, x: Value) -> Result:
    return w.layer("GroupNormalization", x, setting("groups", op.groups), *_affine(op), positional=1)


def activation(w: Writer, op: ops.Activation, x: Value) -> Result:
    if op is w.node.op and w.node.name in w.job.fused:
        return x
    if op.function in _NAMES:
        return w.layer("Activation", x, setting("activation", _NAMES[op.function]), positional=1)
    match op.function:
        case "identity":
            return w.layer("Identity", x)
        case "leaky_relu" if op.alpha is not None and op.alpha < 0:  # which the layer refuses
            return w.apply(ops.Elementwise("maximum"), x, w.apply(ops.Rescale((op.alpha,), (0.0,)), x))
        case "leaky_relu":
            return w.layer("LeakyReLU", x, setting("negative_slope", op.alpha), positional=1)
        case "elu":
            return w.layer("ELU", x, option("alpha", op.alpha, 1.0))
        case "celu":
            return w.function("celu", x, alpha=op.alpha)
        case "gelu_tanh":
            return w.function("gelu", x, approximate=True)
    return w.function("absolute" if op.function == "abs" else op.function, x)


def clip(w: Writer, op: ops.Clip, x: Value) -> Result:
    if op.low is not None and op.high is not None:
        return w.function("clip", x, x_min=op.low, x_max=op.high)
    if op.low is not None:
        return w.function("maximum", x, op.low)
    return x if op.high is None else w.function("minimum", x, op.high)


def prelu(w: Writer, op: ops.PRelu, x: Value) -> Result:
    shared = [axis for axis, size in enumerate(op.shape, 1) if size == 1]
    return w.layer("PReLU", x, option("shared_axes", shared or None, None))


def softmax(w: Writer, op: ops.Softmax, x: Value) -> Result:
    axis = -1 if op.axis == len(x.shape) - 1 else op.axis
    return w.function("log_softmax", x, axis=axis) if op.log else w.layer("Softmax", x, option("axis", axis, -1))


def rescale(w: Writer, op: ops.Rescale, x: Value) -> Result:
    scale, offset = (list(v) if isinstance(v, tuple) else v for v in (compact(op.scale), compact(op.offset)))
    return w.layer("Rescaling", x, setting("scale", scale), option("offset", offset, 0.0), positional=1)


def dropout(w: Writer, op: ops.Dropout, x: Value) -> Result:
    rank = len(x.shape)
    if op.unit == "channel" and rank > 2:
        return w.layer(f"SpatialDropout{rank - 2}D", x, setting("rate", op.rate), positional=1)
    noise = option("noise_shape", (None, *[1] * (rank - 1)) if op.unit == "sample" else None, None)
    return w.layer("Dropout", x, setting("rate", op.rate), noise, positional=1)
