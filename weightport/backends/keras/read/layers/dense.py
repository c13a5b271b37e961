"""Dense layers and products"""

import re
from dataclasses import replace
from typing import Any, Literal

from weightport.backends.keras.read.call import Call, Operand, Value, positive, reads
from weightport.backends.keras.read.layers.activation import Activation, activate
from weightport.backends.keras.read.layers.arithmetic import combine
from weightport.backends.keras.read.layers.normalisation import unit_norm
from weightport.backends.keras.read.layers.shaping import expand_dims, reshape
from weightport.backends.keras.read.network import Layer, Refusal
from weightport.backends.reading import einsum_terms
from weightport.ir import ops
from weightport.ir.shapes import Ints, Shape, expect, known


@reads("Dense")
def dense(
    call: Call,
    x: Value,
    units: int,
    activation: Activation = None,
    use_bias: bool = True,
    quantization_config: None = None,
    input_dim: int | None = None,
) -> Value:
    x = call.along(x, -1)
    shape = (*known(x.shape[-1:]), units)
    weights = {"kernel": call.weight(shape)} | ({"bias": call.weight((units,))} if use_bias else {})
    return activate(call, call.each(ops.Dense(shape, use_bias), x, weights), activation)


@reads(operations="Variable")
def variable(call: Call, shape: Ints, position: int | None) -> Value:
    """A variable of a traced layer, and its position among that layer's weights."""
    if call.layer.stored is None:
        raise Refusal("only a live layer has variables")
    owner = call.path.rpartition("/")[0]
    weight = replace(call.weight(shape), origin=f"{owner}:{position}" if owner and position is not None else None)
    return Value.of(call.node(ops.Parameter(shape), weights={"value": weight}))


def _terms(equation: str, ranks: list[int | None]) -> tuple[list[str], str]:
    """An equation's operands and result, with letters for the ellipsis. An operand of unknown rank has none."""
    equation = equation.replace(" ", "")
    term = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
    expect(len(equation) < 100 and re.fullmatch(rf"({term},)*{term}(->{term})?", equation), "bad equation")
    count = equation.count(",") + 1
    expect(count == len(ranks), f"{equation!r} takes {count} tensors, got {len(ranks)}")
    return einsum_terms(equation, [rank or 0 for rank in ranks])


@reads(operations="Einsum")
def einsum(call: Call, x: Operand, y: Operand | None = None, z: Operand | None = None, subscripts: str = "") -> Value:
    operands = [
        item if isinstance(item, Value) else Value.of(call.constant(item)) for item in (x, y, z) if item is not None
    ]
    terms, result = _terms(subscripts, [item.rank for item in operands])
    expect([len(term) for term in terms] == [item.rank for item in operands], f"{subscripts!r} does not fit")
    expect(len(set(result)) == len(result), f"{subscripts!r} repeats an axis of its result")
    held = ["".join(term[axis] for axis in item.layout) for term, item in zip(terms, operands, strict=True)]
    return Value.of(call.node(ops.Einsum(f"{','.join(held)}->{result}"), *(item.tensor for item in operands)))


@reads("EinsumDense")
def einsum_dense(
    call: Call,
    x: Value,
    equation: str,
    output_shape: int | Shape,
    activation: Activation = None,
    bias_axes: str | None = None,
    quantization_config: None = None,
) -> Value:
    terms, result = _terms(equation, [x.rank, None])
    given = (output_shape,) if isinstance(output_shape, int) else output_shape
    first = len(result) - len(given) if equation.startswith("...") else 1
    sizes = dict(zip(terms[0], x.shape, strict=False))
    sizes |= {letter: n for letter, n in zip(result[max(first, 0) :], given, strict=False) if n is not None}
    expect(set(terms[1] + result + (bias_axes or "")) <= sizes.keys(), f"{equation!r} does not fit")
    shape = known(sizes[letter] for letter in terms[1])
    if _is_one(x) and terms[0][1:] == terms[1][:1] and result == terms[0][0] + terms[1][1:] and not bias_axes:
        # This is how a free weight is kept in a model of built-in layers: the kernel, times a single 1.
        value = call.node(ops.Parameter(shape[1:]), weights={"value": call.weight(shape).reshape(shape[1:])})
        return activate(call, expand_dims(call, Value.of(value), 0), activation)
    y = einsum(call, x, Value.of(call.parameter(shape, "kernel")), subscripts=f"{','.join(terms)}->{result}")
    if bias_axes:
        expect(set(bias_axes) <= set(result), f"the bias axes {bias_axes!r} are not in the result")
        tail = result[min(map(result.index, bias_axes)) :]
        bias = call.parameter(known(sizes[letter] if letter in bias_axes else 1 for letter in tail), "bias")
        y = combine(call, "add", y, Value.of(bias))
    return activate(call, y, activation)


def _is_one(x: Value) -> bool:
    if x.tensor.op != ops.Activation("ones_like") or x.shape[1:] != (1,):
        return False
    source = x.tensor.inputs[0].op
    return isinstance(source, ops.Index) and source.key[0] in ((None, 1, 1), (0, 1, 1))


@reads(operations="Matmul")
def matmul(call: Call, x: Operand, y: Operand, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    plain = len(y.shape) == 2 <= len(x.shape) and not (transpose_a or transpose_b)
    if plain and isinstance(x, Value) and isinstance(y, Value) and isinstance(y.tensor.op, ops.Parameter):
        kernel = y.tensor.weights["value"]
        result = call.each(ops.Dense(kernel.shape, False), call.along(x, -1), {"kernel": kernel})
        result.tensor.trainable, result.tensor.tie = y.tensor.trainable, (y.tensor.tie, "dense")
        return result
    left = ("...ji" if transpose_a else "...ij") if len(x.shape) > 1 else "j"
    right = ("...kj" if transpose_b else "...jk") if len(y.shape) > 1 else "j"
    return einsum(call, x, y, subscripts=f"{left},{right}->...{'i' * (left != 'j')}{'k' * (right != 'j')}")


@reads(operations="Dot Tensordot")
def contract(call: Call, x: Operand, y: Operand, axes: Literal[1] | None = None) -> Value:
    if len(y.shape) > 2 or (axes is None and call.kind == "Tensordot"):
        raise Refusal("is supported over one axis, with a matrix or a vector on the right")
    return matmul(call, x, y)


@reads("Dot")
def dot(call: Call, inputs: tuple[Value, Value], axes: int | tuple[int, int], normalize: bool = False) -> Value:
    pairs = list(zip(inputs, (axes, axes) if isinstance(axes, int) else axes, strict=True))
    terms = []
    for (x, axis), letters in zip(pairs, ("bcdefghi", "bjklmnop"), strict=True):
        axis = positive(axis, x.rank)
        expect(axis > 0, "cannot sum over the batch")
        terms.append(f"{letters[:axis]}z{letters[axis + 1 : x.rank]}")
    left, right = (unit_norm(call, x, axis) if normalize else x for x, axis in pairs)
    y = einsum(call, left, right, subscripts=f"{','.join(terms)}->{(terms[0] + terms[1][1:]).replace('z', '')}")
    return y if y.rank > 1 else expand_dims(call, y, 1)


@reads("TimeDistributed")
def time_distributed(call: Call, x: Value, layer: Layer) -> Any:
    if layer.kind in ("Dense", "Dropout") and x.rank > 2:
        return call.invoke(layer, x)
    expect(x.rank > 2, "needs a batch axis, a time axis and at least one more")
    steps: Ints = known(x.shape[1:2])
    y = call.invoke(layer, reshape(call, x, (-1, *known(x.shape[2:]))))
    if not isinstance(y, Value):
        raise Refusal("wraps a layer that does not give one tensor")
    return reshape(call, y, (-1, *steps, *known(y.shape[1:])))
