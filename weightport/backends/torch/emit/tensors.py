"""Arithmetic and rearrangement in PyTorch. Each op works in the layout that it is given, wherever it can."""

from collections.abc import Sequence

from weightport.backends.flatten import absorb, same_order
from weightport.backends.source.syntax import Expression, Literal, call, listed, option, subscript, text
from weightport.backends.torch.emit import windows
from weightport.backends.torch.emit.writer import Result, Value, Writer
from weightport.ir import ops
from weightport.ir.shapes import Ints, channels_first, identity, invert, permute, without_axes

_INFIX = {"add": " + ", "subtract": " - ", "multiply": " * ", "divide": " / "}


def _common_layout(inputs: Sequence[Value]) -> Ints:
    rank = max(len(x.shape) for x in inputs)
    full = [x for x in inputs if len(x.shape) == rank]
    layouts = [x.layout for x in full if x.shape[:1] == (None,)] or [full[0].layout]
    return channels_first(rank) if channels_first(rank) in layouts else layouts[0]


def elementwise(w: Writer, op: ops.Elementwise, *inputs: Value) -> Result:
    layout = _common_layout(inputs)
    rank = max((len(x.shape) for x in inputs if not x.constant), default=-1)
    # Python would fold two numbers itself, and only some functions take a number at all.
    numbers = (
        op.operator not in ("maximum", "minimum") and rank == len(layout) and not all(x.constant for x in inputs[:2])
    )
    operands = [
        Literal(x.constant.values[0])
        if numbers and x.constant and len(x.constant.values) == 1
        else w.arranged(x, layout)
        for x in inputs
    ]
    if op.operator in _INFIX:
        return text(_INFIX[op.operator].join(["{}"] * len(operands)), *operands), layout
    result = operands[0]
    for operand in operands[1:]:
        if op.operator == "greater":
            like = operand if isinstance(result, Literal) else result
            result = text("({} > {}).to({}.dtype)", result, operand, like)
        else:
            result = call(f"torch.{op.operator.removesuffix('er')}", result, operand)
    return result, layout


def einsum(w: Writer, op: ops.Einsum, *inputs: Value) -> Result:
    terms, _, result = op.equation.partition("->")
    held = ("".join(permute(term, x.layout)) for term, x in zip(terms.split(","), inputs, strict=True))
    return call("torch.einsum", f'"{",".join(held)}->{result}"', *map(w.held, inputs)), identity(len(result))


def concatenate(w: Writer, op: ops.Concatenate, *inputs: Value) -> Result:
    layout = _common_layout(inputs)
    return call("torch.cat", listed([w.arranged(x, layout) for x in inputs]), dim=layout.index(op.axis)), layout


def reduce(w: Writer, op: ops.Reduce, x: Value) -> Result:
    rank = len(x.shape)
    if op.kind == "mean" and 3 <= rank <= 5 and op.axes == identity(rank)[1:-1] and x.layout == channels_first(rank):
        pooled, layout = windows.adaptive_pool(w, ops.AdaptivePool("mean", (1,) * (rank - 2)), x)
        return (pooled, layout) if op.keepdims else (w.layer("nn.Flatten()", pooled, "_flatten"), (0, 1))
    dims = tuple(sorted(map(x.layout.index, op.axes)))
    method = text(f"{{}}.{'a' * (op.kind in ('max', 'min'))}{op.kind}", w.held(x))
    result = call(
        method, option("dim", dims if len(dims) > 1 else dims[0], None), option("keepdim", op.keepdims, False)
    )
    return result, x.layout if op.keepdims else without_axes(x.layout, op.axes)


def flatten(w: Writer, op: ops.Flatten, x: Value) -> Result:
    if len(x.shape) == 1:
        return text("{}[:, None]", w.held(x)), (0, 1)
    moved = absorb(w.job.graph, w.node, x.layout[1:], w.job.stored) if x.layout[0] == 0 else None
    w.job.moved.update(moved or ())
    return w.layer("nn.Flatten()", w.arranged(x, (0, *op.order) if moved is None else x.layout)), (0, 1)


def reshape(w: Writer, op: ops.Reshape, x: Value) -> Result:
    plain, shape = identity(len(x.shape)), op.output(x.shape)
    tensor = w.held(x) if same_order(x.shape, x.layout, plain) else w.arranged(x, plain)
    layout = channels_first(len(shape))
    if not same_order(shape, layout, identity(len(shape))):
        layout = identity(len(shape))
    batch = "-1" if -1 not in op.shape and None not in x.shape[1:] else text("{}.shape[0]", w.held(x))
    sizes: list[Expression] = [batch if n is None else Literal(n, "size") for n in permute(op.shape, layout)]
    return call(text("{}.reshape", tensor), *sizes or ["()"]), layout


def transpose(w: Writer, op: ops.Transpose, x: Value) -> Result:
    return w.held(x), permute(invert(op.permutation), x.layout)


def index(w: Writer, op: ops.Index, x: Value) -> Result:
    if None in op.key:
        tensor, key, layout = w.arranged(x, identity(len(x.shape))), op.key, identity(len(op.output(x.shape)))
    else:
        gone = [axis for axis, entry in enumerate(op.key) if isinstance(entry, int)]
        tensor, key, layout = w.held(x), permute(op.key, x.layout), without_axes(x.layout, gone)
    return subscript(tensor, key), layout


def take(w: Writer, op: ops.Take, x: Value) -> Result:
    dim = str(x.layout.index(op.axis))
    if op.indices == identity(x.shape[op.axis] or 0)[::-1]:
        return call(text("{}.flip", w.held(x)), dim), x.layout
    return call(text("{}.index_select", w.held(x)), dim, w.buffer(list(op.indices), "_indices")), x.layout
