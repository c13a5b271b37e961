"""Activations, arithmetic, casts and dropout."""

import math
from typing import Any

import numpy as np

from weightport.backends.reading import stays_finite
from weightport.backends.torch.read import views
from weightport.backends.torch.read.call import Call, reads
from weightport.backends.torch.read.modules import stochastic_depth
from weightport.backends.torch.read.values import Operand, Static, View, refuse_unless
from weightport.ir import ops

_FUNCTIONS: dict[str, ops.Function] = {
    **{name: name for name in ("relu", "relu6", "selu", "silu", "mish", "sigmoid", "log_sigmoid", "tanh")},
    **{"hardsigmoid": "hard_sigmoid", "hardswish": "hard_swish", "special_expit": "sigmoid"},
}
_MATH: dict[str, ops.Function] = {
    **{name: name for name in ("abs", "square", "sqrt", "rsqrt", "exp", "log", "erf", "sin", "cos", "floor", "sign")},
    **{"neg": "negative", "negative": "negative", "absolute": "abs"},
}
_OPERATORS: dict[str, ops.Operator] = {
    **dict.fromkeys(("mul", "multiply"), "multiply"),
    "maximum": "maximum",
    "minimum": "minimum",
}
_LOGIC: dict[str, ops.Operator] = {
    **dict.fromkeys(("logical_and", "__and__"), "multiply"),
    **dict.fromkeys(("logical_or", "__or__"), "maximum"),
    **dict.fromkeys(("logical_not", "bitwise_not"), "subtract"),
}
COMPARISONS = ("gt", "lt", "ge", "le", "greater", "less")


def each(call: Call, x: View, op: ops.Op) -> View:
    """Apply an op that treats all elements alike. Rows that were merged with the batch stay as they lie."""
    x = x if len(x.axes[x.batch_dim]) > 1 else call.plain(x)
    return x.holding(call.apply(op, x.tensor))


def _broadcast(operands: list[Operand]) -> tuple[int, ...]:
    shapes = [x.shape for x in operands if isinstance(x, View | Static)]
    rank = max(map(len, shapes))
    return tuple(map(max, zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)))


def combine(call: Call, operator: ops.Operator, *given: Operand) -> View:
    """Broadcast operands, of which at least one is a view."""
    operands = list(given)
    shape = _broadcast(operands)
    for index, x in enumerate(given):
        narrower = [*operands[:index], x.narrow or x, *operands[index + 1 :]] if isinstance(x, View) else operands
        operands = narrower if _broadcast(narrower) == shape else operands
    order = views.common_order([views.with_rank(x, len(shape)) for x in operands if isinstance(x, View)])
    tensors = {id(x): call.operand(x, order) for x in {id(x): x for x in operands}.values()}
    return View.of(call.apply(ops.Elementwise(operator), *(tensors[id(x)] for x in operands)), order, shape[order[0]])


def times(call: Call, x: Operand, factor: Operand) -> Any:
    if isinstance(factor, int | float) and factor == 1:
        return x
    if isinstance(x, View) or isinstance(factor, View):
        return combine(call, "multiply", x, factor)
    product = math.prod(v.value.cpu() if isinstance(v, Static) else v for v in (x, factor))
    statics = [v for v in (x, factor) if isinstance(v, Static)]
    return Static.computed(product, statics) if statics else product


@reads("Activations", *_FUNCTIONS)
@reads("Arithmetic", *_MATH)
def _function(call: Call, x: View) -> View:
    return each(call, x, ops.Activation((_FUNCTIONS | _MATH)[call.name]))


@reads("Activations", "leaky_relu")
def _leaky_relu(call: Call, x: View, negative_slope: float) -> View:
    return each(call, x, ops.Activation("leaky_relu", float(negative_slope)))


@reads("Activations", "rrelu")
def _rrelu(call: Call, x: View, lower: float, upper: float) -> View:
    y: View = _leaky_relu(call, x, (lower + upper) / 2)
    call.remark(y.tensor, "keeps the mean slope of its RReLU in training too")
    return y


@reads("Activations", "elu", "celu")
def _elu(call: Call, x: View, alpha: float) -> View:
    return each(call, x, ops.Activation("elu" if call.name == "elu" else "celu", float(alpha)))


@reads("Activations", "gelu")
def _gelu(call: Call, x: View, approximate: str) -> View:
    return each(call, x, ops.Activation("gelu_tanh" if approximate == "tanh" else "gelu"))


@reads("Activations", "softplus")
def _softplus(call: Call, x: View, beta: float, threshold: float) -> Any:
    refuse_unless(threshold >= 20, f"turns linear at {threshold}, where that still differs from a softplus")
    return times(call, each(call, times(call, x, beta), ops.Activation("softplus")), 1 / beta)


@reads("Activations", "hardtanh")
def _hardtanh(call: Call, x: View, min_val: float, max_val: float) -> View:
    is_relu6 = (min_val, max_val) == (0, 6)
    return each(call, x, ops.Activation("relu6") if is_relu6 else ops.Clip(float(min_val), float(max_val)))


@reads("Activations", "threshold")
def _threshold(call: Call, x: View, threshold: float, value: float) -> Any:
    return _where(call, combine(call, "greater", x, threshold), x, value)


@reads("Activations", "hardshrink", "softshrink")
def _shrink(call: Call, x: View, lambd: float) -> View:
    if call.name == "softshrink":
        return combine(call, "subtract", x, each(call, x, ops.Clip(-float(lambd), float(lambd))))
    return combine(call, "multiply", x, combine(call, "greater", each(call, x, ops.Activation("abs")), lambd))


@reads("Activations", "prelu")
def _prelu(call: Call, x: View, weight: Static) -> View:
    x = call.image(x)
    slopes = math.prod(weight.shape)
    op = ops.PRelu((*(1,) * (x.rank - 2), slopes))
    return x.holding(
        call.layer(op, x.tensor, alpha=weight.reshaped((slopes,)) if isinstance(weight, Static) else weight)
    )


@reads("Activations", "softmax", "log_softmax", "_softmax", "_log_softmax")
def softmax(call: Call, x: View, dim: int, dtype: Any = None) -> View:
    x = call.plain(x)
    return x.holding(call.apply(ops.Softmax(x.axis(dim), call.name.endswith("log_softmax")), x.tensor))


@reads("Arithmetic", "clamp", "clip", "clamp_min", "clamp_max")
def _clamp(call: Call, x: Any, min: Any = None, max: Any = None) -> Any:
    if not any(isinstance(bound, View | Static) for bound in (min, max)):
        low, high = (None if bound is None or np.isinf(bound) else float(bound) for bound in (min, max))
        return x if low is None and high is None else each(call, x, ops.Clip(low, high))
    x = x if min is None else combine(call, "maximum", x, min)
    return x if max is None else combine(call, "minimum", x, max)


@reads("Arithmetic", "add", "sub", "subtract")
def _add(call: Call, x: Operand, other: Operand, alpha: float = 1) -> Any:
    if isinstance(other, int | float) and other == 0:  # as Python's `sum` begins
        return x
    if str(call.step.example.dtype) == "torch.bool":  # where True + True is True
        return combine(call, "maximum", x, other)
    return combine(call, "add" if call.name == "add" else "subtract", x, times(call, other, alpha))


@reads("Arithmetic", "rsub")
def _rsub(call: Call, x: Operand, other: Operand, alpha: float) -> View:
    return combine(call, "subtract", other, times(call, x, alpha))


@reads("Arithmetic", *_OPERATORS)
def _operator(call: Call, x: Operand, other: Operand) -> Any:
    operator = _OPERATORS[call.name]
    return times(call, x, other) if operator == "multiply" else combine(call, operator, x, other)


@reads("Arithmetic", "div", "divide", "true_divide")
def _divide(call: Call, x: Operand, other: Operand) -> View:
    return combine(call, "divide", x, other)


@reads("Arithmetic", "reciprocal")
def _reciprocal(call: Call, x: View) -> View:
    return combine(call, "divide", 1.0, x)


@reads("Arithmetic", "log1p", "log2", "log10")
def _logarithm(call: Call, x: View) -> Any:
    if call.name == "log1p":
        return each(call, combine(call, "add", x, 1.0), ops.Activation("log"))
    return times(call, each(call, x, ops.Activation("log")), 1 / math.log(int(call.name.removeprefix("log"))))


@reads("Arithmetic", "lerp")
def _lerp(call: Call, x: View, end: Operand, weight: Operand) -> View:
    refuse_unless(isinstance(x, View) or isinstance(end, View), "mixes two fixed tensors")
    return combine(call, "add", x, times(call, combine(call, "subtract", end, x), weight))


@reads("Arithmetic", "pow")
def power(call: Call, x: Any, exponent: Operand) -> Any:
    named: dict[float, ops.Function] = {2: "square", 0.5: "sqrt", -0.5: "rsqrt"}
    if isinstance(exponent, int | float) and exponent in (1, *named):
        return x if exponent == 1 else each(call, x, ops.Activation(named[exponent]))
    return combine(call, "power", x, exponent)


@reads("Arithmetic", "addcmul")
def _addcmul(call: Call, x: Operand, tensor1: Operand, tensor2: Operand, value: float) -> View:
    return combine(call, "add", x, times(call, times(call, tensor1, tensor2), value))


@reads("Arithmetic", "expm1", "logit", "ceil")
def _derived(call: Call, x: View) -> Any:
    if call.name == "expm1":
        return combine(call, "subtract", each(call, x, ops.Activation("exp")), 1.0)
    if call.name == "logit":
        return each(call, combine(call, "divide", x, combine(call, "subtract", 1.0, x)), ops.Activation("log"))
    return times(call, each(call, times(call, x, -1), ops.Activation("floor")), -1)


def _negate(call: Call, x: View) -> View:
    return combine(call, "subtract", 1.0, x)


@reads("Arithmetic", *_LOGIC)
def _logic(call: Call, x: Operand, other: Any = None) -> View:
    types = {str(step.example.dtype) for step in call.step.args if hasattr(step, "example")}
    refuse_unless(types == {"torch.bool"}, "is given something other than booleans")
    operator = _LOGIC[call.name]
    return combine(call, operator, *((1.0, x) if other is None else (x, other)))


@reads("Arithmetic", "eq", "ne")
def _equal(call: Call, x: Operand, other: Operand) -> View:
    differs = combine(call, "add", combine(call, "greater", x, other), combine(call, "greater", other, x))
    return _negate(call, differs) if call.name == "eq" else differs


@reads("Arithmetic", *COMPARISONS)
def _compare(call: Call, x: Operand, other: Operand) -> Any:
    y = combine(call, "greater", *((x, other) if call.name in ("gt", "greater", "le") else (other, x)))
    return _negate(call, y) if call.name in ("ge", "le") else y


def _is_finite(x: Operand) -> bool:
    if isinstance(x, View):
        return stays_finite(x.tensor)
    return bool(np.isfinite(x.weight.array() if isinstance(x, Static) else x).all())


@reads("Arithmetic", "where")
def _where(call: Call, condition: Any, self: Operand, other: Operand) -> Any:
    if isinstance(condition, Static):
        masks: list[Any] = [condition, Static.of(~condition.value)]
    else:
        masks = [condition, _negate(call, condition)]
    terms = []
    for mask, branch in zip(masks, (self, other), strict=True):
        if isinstance(mask, Static) and isinstance(branch, int | float):
            terms.append(Static.of(mask.value.float().masked_fill(mask.value, branch)))
        else:
            refuse_unless(_is_finite(branch), "chooses between values that may be infinite or NaN")
            terms.append(times(call, branch, mask))
    return combine(call, "add", *terms)


@reads("Arithmetic", "masked_fill")
def _masked_fill(call: Call, x: Operand, mask: Any, value: Operand) -> Any:
    return _where(call, mask, value, x)


@reads("Indexing", "index_put")
def _index_put(call: Call, x: Any, indices: list[Any], values: Any) -> Any:
    """`x[mask] = number`."""
    mask, *others = indices
    is_mask = not others and str(call.step.args[1][0].example.dtype) == "torch.bool" and mask.shape == x.shape
    is_number = isinstance(values, Static) and not values.rank and not values.is_parameter
    refuse_unless(is_mask and is_number, "assigns something other than a number under a mask of the same shape")
    return _where(call, mask, float(values.value), x)


@reads("Dropout", "dropout", "feature_dropout")
def dropout(call: Call, x: View, p: float, train: bool) -> View:
    refuse_unless(not train or not p, "drops at random in eval mode too; pass it training=self.training")
    if not p:
        return x
    if call.name == "feature_dropout" and x.rank > 2:
        return each(call, call.image(x), ops.Dropout(p, "channel"))
    return each(call, x, ops.Dropout(p, "sample" if stochastic_depth(call.module) else "element"))


@reads("Dropout", "alpha_dropout", "feature_alpha_dropout")
def _alpha_dropout(call: Call, x: View, p: float, train: bool) -> View:
    refuse_unless(not train or not p, "drops at random in eval mode too; pass it training=self.training")
    call.remark(x.tensor, "is followed by alpha dropout, which acts in training only and is left out")
    return x


@reads("Copies and casts", "alias", "clone", "contiguous", "detach", "lift_fresh_copy")
def _same(call: Call, x: View) -> View:
    if call.name == "detach":
        call.remark(x.tensor, "is detached in the source, but passes gradients on in the converted model")
    return x


@reads("Copies and casts", "to", "_to_copy", "type_as")
def _cast(call: Call, x: Any, dtype: Any = None, other: Any = None, copy: bool = False) -> Any:
    target = call.step.example.dtype
    if isinstance(x, View) or (target.is_floating_point and x.value.is_floating_point()):
        return x
    return Static.of(x.value.to(target))
