"""Convolutions, pools, padding and resizing in PyTorch."""

import math

from weightport.backends import compose
from weightport.backends.source.syntax import Call, Expression, Literal, call, compact, option, subscript
from weightport.backends.torch.emit.writer import Result, Value, Writer
from weightport.ir import ops
from weightport.ir.shapes import Ints, Pads, Shape, ceil_padding, explicit, slide

_PADS = {"reflect": "Reflection", "replicate": "Replication", "circular": "Circular"}


def _sides(pads: Pads) -> Ints:
    """PyTorch lists padding from the last axis to the first."""
    return tuple(side for pair in reversed(pads) for side in pair)


def _padder(pads: Pads | None, window: Ints, stride: Ints, value: float = 0.0) -> Call:
    if pads is None:
        return call("SamePad", Literal(window, "window"), Literal(stride, "stride"), option("value", value, 0.0))
    sides = Literal(compact(_sides(pads)), "padding")
    if value:
        return call(f"nn.ConstantPad{len(pads)}d", sides, Literal(value))
    return call(f"nn.ZeroPad{len(pads)}d", sides)


def _convolution(op: ops.Conv | ops.ConvTranspose, name: str, channels: tuple[int, int], *padding: Expression) -> Call:
    return call(
        f"nn.{name}{len(op.stride)}d",
        Literal(channels[0], "in_channels"),
        Literal(channels[1], "out_channels"),
        Literal(compact(op.kernel[:-2]), "kernel_size"),
        option("stride", compact(op.stride), 1),
        *padding,
        option("dilation", compact(op.dilation), 1),
        option("groups", op.groups, 1),
        option("bias", op.bias, True),
    )


def conv(w: Writer, op: ops.Conv, x: Value) -> Result:
    tensor, layout = w.image(x)
    pads = explicit(op.padding, x.shape[1:-1], op.span, op.stride)
    if pads is None or any(before != after for before, after in pads):
        tensor, pads = w.layer(_padder(pads, op.span, op.stride), tensor, "_pad"), ((0, 0),)
    padding = option("padding", compact(tuple(before for before, _ in pads)), 0)
    return w.weighted(_convolution(op, "Conv", (op.kernel[-2] * op.groups, op.kernel[-1]), padding), tensor), layout


def conv_transpose(w: Writer, op: ops.ConvTranspose, x: Value) -> Result:
    tensor, layout = w.image(x)
    # output_padding has to stay below the stride; zeros after the input make up the rest.
    zeros = [max(before - after, 0) // s for (before, after), s in zip(op.crop, op.stride, strict=True)]
    if any(zeros):
        tensor = w.layer(_padder(tuple((0, n) for n in zeros), op.span, op.stride), tensor, "_pad")
    longer = [before - after - n * s for (before, after), n, s in zip(op.crop, zeros, op.stride, strict=True)]
    padding = option("padding", compact(tuple(before for before, _ in op.crop)), 0)
    extension = option("output_padding", compact(tuple(max(n, 0) for n in longer)), 0)
    module = _convolution(op, "ConvTranspose", (op.kernel[-2], op.kernel[-1] * op.groups), padding, extension)
    tensor = w.weighted(module, tensor)
    if min(longer) < 0:
        key = [ops.WHOLE, ops.WHOLE, *((None, n if n < 0 else None, 1) for n in longer)]
        return subscript(tensor, key), layout
    return tensor, layout


def _ceil_mode(op: ops.MaxPool | ops.AvgPool, sizes: Shape, pads: Pads) -> bool | None:
    """The `ceil_mode` under which a pool's own padding gives these windows, if there is one."""
    before = tuple(p for p, _ in pads)
    if any(2 * p > k for p, k in zip(before, op.window, strict=True)):
        return None
    if (
        isinstance(op, ops.AvgPool)
        and len(sizes) == 3
        and any((n or 0) < k for n, k in zip(sizes, op.window, strict=True))
    ):
        return None  # AvgPool3d refuses an input smaller than its window, whatever its padding
    options = {False: tuple((p, p) for p in before), True: ceil_padding(before, op.window, op.stride)}
    if isinstance(op, ops.AvgPool) and op.count_padding:
        return False if pads == options[False] else None
    for ceil, padding in options.items():
        if padding == pads:
            return ceil
    for ceil, padding in options.items():
        fits = all(n is not None and n + sum(p) >= k for n, p, k in zip(sizes, padding, op.window, strict=True))
        if fits and slide(sizes, op.window, op.stride, padding) == slide(sizes, op.window, op.stride, pads):
            return ceil
    return None


def pool(w: Writer, op: ops.MaxPool | ops.AvgPool, x: Value) -> Result:
    tensor, layout = w.image(x)
    pads = explicit(op.padding, x.shape[1:-1], op.window, op.stride)
    name = f"nn.{type(op).__name__}{len(op.window)}d"
    window = compact(op.window)
    arguments: list[Expression] = [
        Literal(window, "kernel_size"),
        option("stride", None if op.stride == op.window else compact(op.stride), None),
    ]
    uncounted = isinstance(op, ops.AvgPool) and not op.count_padding and (pads is None or any(_sides(pads)))
    if pads is not None and (ceil := _ceil_mode(op, x.shape[1:-1], pads)) is not None:
        arguments += [option("padding", compact(tuple(p for p, _ in pads)), 0), option("ceil_mode", ceil, False)]
        if isinstance(op, ops.AvgPool):
            arguments.append(option("count_include_pad", not uncounted, True))
        return w.layer(call(name, *arguments), tensor), layout
    padder = _padder(pads, op.window, op.stride, -math.inf if isinstance(op, ops.MaxPool) else 0.0)
    if uncounted:
        return w.layer(call("PaddedAverage", padder, call(name, *arguments)), tensor), layout
    if pads is None or any(_sides(pads)):
        tensor = w.layer(padder, tensor, "_pad")
    return w.layer(call(name, *arguments), tensor), layout


def adaptive_pool(w: Writer, op: ops.AdaptivePool, x: Value) -> Result:
    tensor, layout = w.image(x)
    name = f"nn.Adaptive{'Avg' if op.kind == 'mean' else 'Max'}Pool{len(op.size)}d"
    return w.layer(call(name, Literal(compact(op.size), "output_size")), tensor), layout


def pad(w: Writer, op: ops.Pad, x: Value) -> Result:
    spatial = 3 <= len(op.pads) <= 5 and op.pads[0] == op.pads[-1] == (0, 0)
    small = all(n is None or max(pair) < n for n, pair in zip(x.shape, op.pads, strict=True))
    if spatial and (op.mode == "constant" or (op.mode in _PADS and small)):
        tensor, layout = w.image(x)
        if op.mode == "constant":
            return w.layer(_padder(op.pads[1:-1], (), (), op.value), tensor), layout
        sides = Literal(compact(_sides(op.pads[1:-1])), "padding")
        return w.layer(call(f"nn.{_PADS[op.mode]}Pad{len(op.pads) - 2}d", sides), tensor), layout
    if op.mode != "constant":
        padded = compose.pad_with_copies(w.apply, op, x)
        return w.held(padded), padded.layout
    pads = [op.pads[axis] for axis in x.layout]
    while len(pads) > 1 and pads[0] == (0, 0):
        pads.pop(0)
    sides = Literal(_sides(tuple(pads)), "padding")
    return call("nn.functional.pad", w.held(x), sides, option("value", op.value, 0.0)), x.layout


def resize(w: Writer, op: ops.Resize, x: Value) -> Result:
    tensor, layout = w.image(x)
    mode = "nearest-exact" if op.grid == "half_pixel" and not op.relative else "nearest"
    if op.method == "linear":
        mode = ("linear", "bilinear", "trilinear")[len(op.size) - 1]
    size = option("scale_factor" if op.relative else "size", compact(op.size), None)
    corners = option("align_corners", op.grid == "corners", False)
    return w.layer(call("nn.Upsample", size, option("mode", mode, "nearest"), corners), tensor), layout


def depth_to_space(w: Writer, op: ops.DepthToSpace, x: Value) -> Result:
    tensor, layout = w.image(x if op.channel_major else compose.other_depth_order(w.apply, op, x))
    return w.layer(call("nn.PixelShuffle", Literal(op.factor, "factor")), tensor), layout
