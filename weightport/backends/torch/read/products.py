"""Reductions, matrix products and attention."""

import math
import string
from collections.abc import Sequence
from typing import Any

from weightport.backends.reading import einsum_terms
from weightport.backends.torch.read.call import Call, reads
from weightport.backends.torch.read.layers import dense
from weightport.backends.torch.read.pointwise import combine, dropout, each, power, softmax, times
from weightport.backends.torch.read.values import BATCH, Static, Value, View, refuse_unless
from weightport.ir import ops
from weightport.ir.shapes import permute

_KINDS = {"mean": "mean", "sum": "sum", "amax": "max", "amin": "min", "max": "max", "min": "min"}


def _dims(x: View, dim: Any) -> set[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return {d % x.rank for d in dims}


def _reduced(call: Call, x: View, kind: Any, dim: Any, keepdim: bool) -> View:
    dims = _dims(x, dim)
    refuse_unless(x.batch_dim not in dims, "works across the samples of a batch")
    x = call.plain(x)
    axes = sorted(axis for d in dims for axis in x.axes[d])
    tensor = call.apply(ops.Reduce(kind, tuple(axes), keepdim), x.tensor)
    if keepdim:
        return x.holding(tensor)
    groups = (group for d, group in enumerate(x.axes) if d not in dims)
    return View(tensor, tuple((axis - sum(a < axis for a in axes),) for (axis,) in groups), x.batch)


@reads("Reductions", *_KINDS)
def _reduce(call: Call, x: Any, dim: Any = None, keepdim: bool = False, dtype: Any = None, other: Any = None) -> View:
    if other is not None:
        return combine(call, "maximum" if call.name == "max" else "minimum", x, other)
    return _reduced(call, x, _KINDS[call.name], dim, keepdim)


@reads("Reductions", "var", "std", "var_mean", "std_mean")
def _variance(
    call: Call, x: View, dim: Any = None, unbiased: bool = True, correction: Any = None, keepdim: bool = False
) -> Any:
    x = call.plain(x)
    mean = _reduced(call, x, "mean", dim, True)
    count = math.prod(x.shape[d] for d in _dims(x, dim))
    freedom = count - (int(unbiased) if correction is None else correction)
    refuse_unless(freedom > 0, "has no degrees of freedom")
    squares = each(call, combine(call, "subtract", x, mean), ops.Activation("square"))
    spread = times(call, _reduced(call, squares, "mean", dim, keepdim), count / freedom)
    spread = power(call, spread, 0.5) if call.name.startswith("std") else spread
    return [spread, call.reshaped(mean, spread.shape)] if call.name.endswith("mean") else spread


@reads("Reductions", "linalg_vector_norm", "linalg_norm", "norm")
def _norm(call: Call, x: View, ord: Any = None, p: Any = None, dim: Any = None, keepdim: bool = False) -> Any:
    degree = next((value for value in (ord, p) if value is not None), 2)
    is_matrix_norm = call.name == "linalg_norm" and len(_dims(x, dim)) > 1 and ord is not None
    refuse_unless(not is_matrix_norm and degree > 0, f"has the order {degree}")
    x = x if degree == 2 else each(call, x, ops.Activation("abs"))
    if degree == math.inf:
        return _reduced(call, x, "max", dim, keepdim)
    return power(call, _reduced(call, power(call, x, degree), "sum", dim, keepdim), 1 / degree)


@reads("Reductions", "cosine_similarity")
def _cosine(call: Call, x: Any, x2: Any, dim: int, eps: float) -> View:
    dim = dim % (len(call.shape) + 1) - len(call.shape) - 1  # from the end, which broadcasting leaves alone
    refuse_unless(min(x.rank, x2.rank) >= -dim and x.shape[dim] == x2.shape[dim], "broadcasts along its dimension")

    def unit(v: Value) -> Value:
        if isinstance(v, Static):
            return Static.computed(v.value / v.value.norm(dim=dim, keepdim=True).clamp_min(eps), [v])
        return combine(call, "divide", v, each(call, _norm(call, v, dim=dim, keepdim=True), ops.Clip(eps, None)))

    return _reduced(call, combine(call, "multiply", unit(x), unit(x2)), "sum", dim, False)


@reads("Reductions", "pairwise_distance")
def _distance(call: Call, x: Value, x2: Value, p: float, eps: float, keepdim: bool) -> Any:
    return _norm(call, combine(call, "add", combine(call, "subtract", x, x2), eps), p=p, dim=-1, keepdim=keepdim)


@reads("Reductions", "logsumexp")
def _logsumexp(call: Call, x: View, dim: Any, keepdim: bool) -> View:
    peak = _reduced(call, x, "max", dim, True)
    total = _reduced(call, each(call, combine(call, "subtract", x, peak), ops.Activation("exp")), "sum", dim, keepdim)
    return combine(call, "add", each(call, total, ops.Activation("log")), call.reshaped(peak, total.shape))


def _contract(call: Call, operands: Sequence[Value], terms: Sequence[str], result: str) -> View:
    """An einsum without ellipsis. Its letters absorb each operand's layout."""
    sizes: dict[str, int] = {}
    for x, term in zip(operands, terms, strict=True):
        sizes |= {letter: max(size, sizes.get(letter, 1)) for letter, size in zip(term, x.shape, strict=True)}
    batches = [letter for letter, size in sizes.items() if size % BATCH == 0]
    refuse_unless(len(batches) == 1 and batches[0] in result, "works across the samples of a batch")
    tensors, spelled = [], []
    for x, term in zip(operands, terms, strict=True):
        term = "".join(letter for letter, size in zip(term, x.shape, strict=True) if size == sizes[letter])
        shape = tuple(sizes[letter] for letter in term)  # without the dimensions that broadcast
        refuse_unless(term and len(set(term)) == len(term), "takes a scalar or a diagonal")
        if isinstance(x, Static):
            tensors.append(call.stored(x.reshaped(shape)))
            spelled.append(term)
        else:
            x = call.plain(call.reshaped(x, shape))
            tensors.append(x.tensor)
            spelled.append("".join(permute(term, x.order)))
    letters = batches[0] + result.replace(batches[0], "")
    capitals = [letter for letter in sizes if letter.isupper()]  # Keras knows small letters only
    spare = [letter for letter in string.ascii_lowercase if letter not in sizes]
    equation = f"{','.join(spelled)}->{letters}".translate(str.maketrans(dict(zip(capitals, spare, strict=False))))
    tensor = call.apply(ops.Einsum(equation), *tensors)
    return View.of(tensor, tuple(map(result.index, letters)), sizes[batches[0]])


@reads("Products", "einsum")
def _einsum(call: Call, equation: str, tensors: Sequence[Value], path: Any) -> View:
    return _contract(call, tensors, *einsum_terms(equation.replace(" ", ""), [x.rank for x in tensors]))


@reads("Products", "matmul", "mm", "bmm")
def _matmul(call: Call, x: Value, other: Any = None, mat2: Any = None) -> View:
    y = other or mat2
    if isinstance(x, View) and isinstance(y, Static) and y.rank == 2:
        return dense(call, x, y.transposed((1, 0)), None)
    leading = "bhefglmn"[: max(x.rank, y.rank, 2) - 2]
    left, right = f"{leading}ij"[-x.rank :], f"{leading}jk"[-y.rank :] if y.rank > 1 else "j"
    return _contract(call, [x, y], [left, right], leading + "i" * (x.rank > 1) + "k" * (y.rank > 1))


@reads("Layers", "bilinear")
def _bilinear(call: Call, x: Value, input2: Value, weight: Value, bias: Any) -> View:
    leading = "bhefglmn"[: x.rank - 1]
    half = _contract(call, [x, weight], [f"{leading}i", "oij"], f"{leading}oj")
    y = _contract(call, [half, input2], [f"{leading}oj", f"{leading}j"], f"{leading}o")
    return combine(call, "add", y, bias) if bias else y


@reads("Layers", "linear")
def _linear(call: Call, x: Value, weight: Value, bias: Any) -> View:
    refuse_unless(isinstance(weight, Static) and weight.rank == 2, "has a weight that is computed from the input")
    refuse_unless(isinstance(x, View) and not isinstance(bias, View), "has a bias that is computed from the input")
    assert isinstance(x, View) and isinstance(weight, Static)
    return dense(call, x, weight, bias)


@reads("Products", "addmm", "baddbmm")
def _add_product(
    call: Call,
    x: Value,
    beta: float,
    alpha: float,
    mat1: Any = None,
    mat2: Any = None,
    batch1: Any = None,
    batch2: Any = None,
) -> Any:
    product = times(call, _matmul(call, mat1 or batch1, mat2 or batch2), alpha)
    return combine(call, "add", product, times(call, x, beta)) if beta else product


@reads("Products", "scaled_dot_product_attention")
def _attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Any,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
) -> View:
    import torch

    leading = "bhefglmn"[: query.rank - 2]
    terms = [f"{leading}{pair}"[-x.rank :] for x, pair in ((query, "qd"), (key, "kd"), (value, "kd"))]
    scores = _contract(call, [query, key], terms[:2], f"{leading}qk")
    scores = times(call, scores, query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = Static.of(torch.ones(scores.shape[-2:], dtype=torch.bool).tril())
    if isinstance(attn_mask, View):
        mask_type = call.step.arguments["attn_mask"].example.dtype
        refuse_unless(mask_type.is_floating_point, "has a boolean mask that depends on the input")
    elif attn_mask and not attn_mask.value.is_floating_point():
        attn_mask = Static.of(torch.where(attn_mask.value, 0.0, -math.inf))
    scores = combine(call, "add", scores, attn_mask) if attn_mask else scores
    weights = dropout(call, softmax(call, scores, -1), dropout_p, True)
    return _contract(call, [weights, value], [f"{leading}qk", terms[2]], f"{leading}qd")
