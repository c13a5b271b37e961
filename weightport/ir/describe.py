"""Nodes in a few words, for tables, plots and messages."""

from weightport.ir import ops
from weightport.ir.shapes import Ints, Padding, Shape


def dimensions(sizes: Shape) -> str:
    return "×".join("?" if n is None else str(n) for n in sizes)


def sample_shape(shape: Shape) -> str:
    """A shape without its batch axis."""
    return dimensions(shape[1:] if shape[:1] == (None,) else shape) or "scalar"


def operation(op: ops.Op) -> str:
    """What a user would call the op: `relu` rather than `activation`."""
    match op:
        case ops.Activation(function=name) | ops.Elementwise(operator=name):
            return name
        case ops.Reduce():
            return op.kind
        case ops.Softmax(log=True):
            return "log_softmax"
    return op.name


def per_axis(values: Ints) -> str:
    return str(values[0]) if len(set(values)) == 1 else dimensions(values)


def _padding(padding: Padding) -> str:
    if padding == "same":
        return "same"
    if not any(map(any, padding)):
        return "valid"
    sides = [str(before) if before == after else f"{before}+{after}" for before, after in padding]
    return f"pad {sides[0] if len(set(sides)) == 1 else '×'.join(sides)}"


def settings(op: ops.Op) -> str:
    """The op's main arguments, with kernels as `[height, width, in, out]`."""
    match op:
        case ops.Conv() | ops.ConvTranspose():
            numbers = {"stride": op.stride, "dilation": op.dilation, "groups": (op.groups,)}
            parts = [f"{key} {per_axis(values)}" for key, values in numbers.items() if max(values) > 1]
            return " ".join([str(list(op.kernel)), *parts, *([_padding(op.padding)] if type(op) is ops.Conv else [])])
        case ops.Dense():
            return str(list(op.kernel))
        case ops.MaxPool() | ops.AvgPool():
            return f"{list(op.window)} stride {per_axis(op.stride)} {_padding(op.padding)}"
        case ops.Reduce():
            return f"axes {list(op.axes)}"
        case ops.Dropout():
            return f"{op.rate:g}"
        case ops.Einsum():
            return op.equation
        case ops.Resize():
            return op.method
    return ""
