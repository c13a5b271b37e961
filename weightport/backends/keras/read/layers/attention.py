"""Attention"""

import math
from typing import Any, Literal

from weightport.backends.keras.read.call import Call, Value, positive, reads
from weightport.backends.keras.read.layers import training
from weightport.backends.keras.read.layers.arithmetic import combine
from weightport.backends.keras.read.layers.dense import einsum
from weightport.backends.keras.read.layers.shaping import reshape
from weightport.backends.keras.read.network import Refusal
from weightport.ir import ops
from weightport.ir.shapes import Ints, expect, known


def _attend(call: Call, scores: Value, value: Value, dropout: float, subscripts: str) -> Value:
    shares = call.each(ops.Softmax(scores.rank - 1, False), scores)
    return einsum(call, training.dropout(call, shares, dropout) if dropout else shares, value, subscripts=subscripts)


@reads("Attention")
def attention(
    call: Call,
    inputs: tuple[Value, Value] | tuple[Value, Value, Value],
    use_scale: bool = False,
    score_mode: Literal["dot"] = "dot",
    dropout: float = 0.0,
    causal: Literal[False] = False,
    use_causal_mask: Literal[False] = False,
    return_attention_scores: Literal[False] = False,
) -> Value:
    query, value, key = inputs[0], inputs[1], inputs[-1]
    scores = einsum(call, query, key, subscripts="...qd,...kd->...qk")
    scores = combine(call, "multiply", scores, Value.of(call.parameter((), "scale"))) if use_scale else scores
    return _attend(call, scores, value, dropout, "...qk,...kd->...qd")


@reads("MultiHeadAttention")
def multi_head_attention(
    call: Call,
    query: Value,
    value: Value,
    key: Value | None = None,
    *,
    num_heads: int,
    key_dim: int,
    value_dim: int | None = None,
    dropout: float = 0.0,
    use_bias: bool = True,
    output_shape: int | tuple[int] | None = None,
    attention_axes: int | Ints | None = None,
    return_attention_scores: Literal[False] = False,
    use_causal_mask: Literal[False] = False,
    use_gate: Literal[False] = False,
    sliding_window: None = None,
    query_mask: None = None,
    value_mask: None = None,
    key_mask: None = None,
    attention_mask: None = None,
    softmax_robust_masking: bool = False,
    query_shape: Any = None,
    key_shape: Any = None,
    value_shape: Any = None,
) -> Value:
    between = list(range(1, query.rank - 1))
    axes = (attention_axes,) if isinstance(attention_axes, int) else attention_axes or between
    if not between or sorted(positive(axis, query.rank) for axis in axes) != between:
        raise Refusal("attention is supported over all the axes between batch and channels")
    value_dim = value_dim or key_dim
    expect(min(num_heads, key_dim, value_dim) > 0, "sizes have to be positive")

    def project(x: Value, rows: Ints, bias: Ints, part: str) -> Value:
        x = call.along(x, -1)
        (width,) = known(x.shape[-1:])
        units = math.prod(bias)
        weights = {"kernel": call.weight((*(rows or (width,)), *bias)).reshape((width, units))}
        weights |= {"bias": call.weight(bias).reshape((units,))} if use_bias else {}
        return call.each(ops.Dense((width, units), use_bias), x, weights, part)

    q, k, v = (
        reshape(call, project(x, (), (num_heads, size), part), (None, -1, num_heads, size))
        for x, size, part in ((query, key_dim, "query"), (key or value, key_dim, "key"), (value, value_dim, "value"))
    )
    scores = einsum(call, combine(call, "multiply", q, key_dim**-0.5), k, subscripts="bqhd,bkhd->bhqk")
    mixed = _attend(call, scores, v, dropout, "bhqk,bkhd->bqhd")
    mixed = reshape(call, mixed, (None, *query.shape[1:-1], num_heads * value_dim))
    units = (output_shape,) if isinstance(output_shape, int) else output_shape or known(query.shape[-1:])
    return project(mixed, (num_heads, value_dim), units, "output")
