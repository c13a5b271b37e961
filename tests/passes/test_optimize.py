"""Each rewrite keeps the function, happens where it is exact, and does not where it is not."""

from collections import Counter

import pytest

from tests.backends.emit.running import assert_same, in_keras, in_torch, samples, with_weights
from weightport import ir
from weightport.ir import ops
from weightport.ir.model import Model
from weightport.ir.tensor import apply
from weightport.passes import optimize
from weightport.specs import NETWORKS

relu, norm, shift = ir.activation("relu"), ir.normalisation(), ir.rescale([1.0, 2.0, 3.0, 4.0], 0.5)
point, same, valid = ir.conv2d([1, 1, 4, 2]), ir.conv2d([3, 3, 4, 4]), ir.conv2d([3, 3, 4, 4], 1, "valid")
TIED = ops.Conv((1, 1, 4, 4), (1, 1), "same", (1, 1), 1, False)


def read_twice(x):
    y = x | same
    return ir.add([y | norm, y])


def tied(x):
    return apply(TIED, apply(TIED, x, tie=1) | norm | relu, tie=1)


@ir.block
def siblings(x):
    narrow = ir.sequence(ir.conv2d([1, 1, 4, 3], bias=False), relu, name="narrow")
    return ir.concatenate([x | point | norm | relu, x | same, x | narrow, x | ir.avg_pool2d(3, 1) | point])


ROWS = [
    (same | norm | shift | ir.dropout(0.5) | relu, "conv activation"),
    (ir.conv2d([3, 3, 1, 8], groups=4, bias=False) | ir.normalisation(scale=False), "conv"),
    (ir.fully_connected(5) | norm, "flatten dense"),
    (ir.flatten(channel_major=True) | norm | ir.linear(5), "flatten dense"),
    (read_twice, "conv batch_norm elementwise"),
    (tied, "conv batch_norm activation conv"),
    (shift | valid, "conv"),
    (norm | valid, "conv"),
    (shift | same, "rescale conv"),
    (ir.rescale(0.5) | same, "conv"),
    (shift | ir.padding2d(1) | valid, "rescale conv"),
    (ir.padding2d([[0, 1], [2, 1]]) | valid, "conv"),
    (relu | ir.padding2d(1) | ir.max_pool2d(3, 2, "valid"), "max_pool activation"),
    (ir.padding2d(1) | ir.max_pool2d(2, 2, "valid"), "pad max_pool"),
    (relu | ir.padding2d(2) | ir.max_pool2d(2, 2, "valid"), "activation pad max_pool"),
    (ir.avg_pool2d(3, 1) | point, "conv avg_pool"),
    (ir.avg_pool2d(3, 1, count_padding=True) | point, "conv avg_pool parameter elementwise"),
    (ir.avg_pool2d(3, 1) | ir.conv2d([1, 1, 4, 8]), "avg_pool conv"),
    (point | ir.avg_pool2d(2), "avg_pool conv"),
    (point | ir.avg_pool2d(3, 2, count_padding=True), "conv avg_pool"),
    (siblings, "conv index index index activation conv activation avg_pool concatenate"),
]


@pytest.mark.parametrize(("make", "expected"), ROWS)
def test_rewrite(make, expected, tmp_path):
    model = with_weights(make(ir.input([7, 6, 4])))
    inputs, optimized = samples(model.graph), optimize(model, "torch")
    assert " ".join(node.op.name for node in optimized.graph.nodes[1:]) == expected
    before = in_torch(model, inputs, tmp_path)
    assert_same(before, in_torch(optimized, inputs, tmp_path, inference=True))
    assert_same(before, in_keras(optimize(model, "keras"), inputs, tmp_path))


def test_inception_loses_its_norms_and_its_sibling_convolutions():
    graph = NETWORKS["inception_v3"].versions["torch"].build(transform_input=True)
    counts = Counter(node.op.name for node in optimize(Model(graph), "torch").graph.nodes)
    assert (counts["batch_norm"], counts["rescale"], counts["dropout"], counts["conv"]) == (0, 0, 0, 66)
