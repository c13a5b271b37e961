import sys

import pytest

from weightport import ShapeError, WeightportError, limits
from weightport.ir import (
    activation,
    add,
    block,
    concatenate,
    conv2d,
    flatten,
    fully_connected,
    input,
    linear,
    max_pool2d,
    network,
    normalisation,
    sequence,
)


@block
def unit(kernel):
    return conv2d(kernel, bias=False) | normalisation() | activation("relu")


@block
def residual(x, width):
    return add([x, x | unit([3, 3, width, width])])


def test_a_pipeline_equals_its_layers_applied_in_turn():
    layers = conv2d([3, 3, 1, 4]), max_pool2d(2), fully_connected(3)
    piped = network(input([8, 8, 1]) | (layers[0] | layers[1] | layers[2]))
    assert piped == network(layers[2](layers[1](layers[0](input([8, 8, 1])))))
    assert [node.shape for node in piped.nodes[1:]] == [(None, 8, 8, 4), (None, 4, 4, 4), (None, 64), (None, 3)]


def test_a_kernel_is_height_then_width_and_padding_defaults_to_same():
    x = input([28, 28, 1])
    assert (x | conv2d([1, 7, 1, 2], padding="valid")).shape == (None, 28, 22, 2)
    assert (x | conv2d([4, 4, 1, 2], 3)).shape == (None, 10, 10, 2)


def test_blocks_give_scopes_and_siblings_get_distinct_names():
    graph = network(input([8, 8, 2]) | sequence(residual(2), residual(2), name="stage"))
    convs = [node for node in graph.nodes if node.op.name == "conv"]
    assert [node.name for node in convs] == ["stage.residual.unit.conv", "stage.residual_1.unit.conv"]
    assert [scope.kind for scope in convs[1].scope] == ["", "residual", "unit"]
    assert convs[1].label == "conv"


def test_counts_keep_statistics_apart():
    graph = network(input([8, 8, 3]) | unit([3, 3, 3, 4]) | flatten() | linear(2))
    assert (graph.parameters, graph.statistics) == (3 * 3 * 3 * 4 + 2 * 4 + 256 * 2 + 2, 2 * 4)


def test_inputs_keep_their_order_of_creation_and_outputs_the_order_given():
    a, b = input([2], "a"), input([3], "b")
    a | linear(9, name="unused")
    graph = network([concatenate([b, a], name="both"), a | linear(1, name="head")])
    assert (graph.inputs, graph.outputs) == (("a", "b"), ("both", "head"))
    assert "unused" not in graph


def test_a_mismatch_names_the_node_by_its_path_and_leaves_no_block_open():
    with pytest.raises(ShapeError, match=r"'stem.conv': kernel expects 3 input channels, got 1 .*\[None, 28, 28, 1\]"):
        input([28, 28, 1]) | unit([3, 3, 3, 8], name="stem")
    assert network(input([2]) | linear(1)).nodes[1].scope == ()


def test_misuse_is_explained():
    with pytest.raises(WeightportError, match=r"Start from input"):
        [28, 28, 1] | flatten()
    with pytest.raises(ShapeError, match="'SAME'"):
        conv2d([3, 3, 1, 1], padding="SAME")


def test_a_graph_prints_as_a_function():
    graph = network(input([4], "x") | linear(2, name="head") | activation("softmax"), "tiny")
    assert str(graph).splitlines() == [
        "graph tiny(x):",
        "    x = input(shape=(None, 4))  # [None, 4]",
        "    head = dense(x, kernel=(4, 2), bias=True)  # [None, 2]",
        "    softmax = softmax(head, axis=1, log=False)  # [None, 2]",
        "    return softmax",
    ]
    assert repr(graph) == "<Graph 'tiny': 3 nodes, 10 parameters>"


def test_depth_needs_no_recursion():
    x = input([2])
    for _ in range(3 * sys.getrecursionlimit()):
        x = x | activation("relu")
    assert len(network(x).nodes) == 3 * sys.getrecursionlimit() + 1


def test_nesting_past_the_limit_is_refused():
    layer = activation("relu")
    for _ in range(limits.MAX_NESTING + 1):
        layer = sequence(layer, name="inner")
    with pytest.raises(WeightportError, match="nesting"):
        network(input([2]) | layer)
