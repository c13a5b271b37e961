import numpy as np
import pytest

from weightport import ShapeError
from weightport.ir import input, ops
from weightport.ir.tensor import Frame, apply, collect, constant, rewrite
from weightport.ir.weights import Weight

DENSE = ops.Dense((2, 2), False)


def tied_model():
    weights = {"kernel": Weight.of(np.eye(2))}
    x = apply(DENSE, input([2]), frame=Frame("block", "kind"), weights=weights, tie=0)
    return collect("tied", [apply(DENSE, apply(ops.Dropout(0.5, "element"), x), weights=weights, tie=0)])


def test_tied_weights_are_stored_once():
    model = tied_model()
    assert list(model.weights) == list(model.graph.weight_shapes) == ["block.dense.kernel"]
    assert model.graph["dense"].tied == "block.dense"


def test_a_rewrite_keeps_what_it_does_not_change():
    model = tied_model()
    assert rewrite(model, lambda node, copy: copy) == model
    shorter = rewrite(model, lambda node, copy: copy.inputs[0] if node.op.name == "dropout" else copy)
    assert [node.name for node in shorter.graph.nodes] == ["input", "block.dense", "dense"]
    assert shorter.stored == model.stored


def test_weights_of_the_wrong_shape_are_refused():
    with pytest.raises(ShapeError, match=r"\[2, 2\].*\[2, 3\]"):
        apply(DENSE, input([2]), weights={"kernel": Weight.of(np.ones((2, 3)))})


def test_a_large_constant_is_a_frozen_parameter():
    small, large = constant(np.ones(3)), constant(np.ones(100))
    assert (small.op.name, large.op.name, large.trainable) == ("constant", "parameter", False)


def test_a_weight_is_read_only_when_asked_and_then_rearranged():
    reads, values = [], np.arange(6, dtype=np.float16).reshape(2, 3)
    weight = Weight((2, 3), lambda: reads.append(1) or values).transpose((1, 0)).reshape((6,))
    assert (weight.shape, reads) == ((6,), [])
    assert weight.array().tolist() == [0, 3, 1, 4, 2, 5]
    assert weight.array().dtype == np.float32
