import pytest

from weightport import ir
from weightport.ir import activation, avg_pool2d, conv2d, max_pool2d, ops, padding2d
from weightport.ir.match import Mismatch, match
from weightport.ir.simplify import simplify

relu = activation("relu")
K = [3, 3, 3, 4]


def op(operation):
    return ir.layer(lambda x: ir.node(operation, x))


def pairs(ours, theirs, size=8):
    graphs = [simplify(ir.network(build(ir.input([size, size, 3]))))[0] for build in (ours, theirs)]
    return {a.name: b.name for a, b in match(*graphs)}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (conv2d(K), conv2d(K, padding=1)),
        (padding2d(1) | conv2d(K, 2, "valid"), conv2d(K, 2, 1)),
        (padding2d([(1, 0), (1, 0)]) | conv2d(K, 2, "valid"), conv2d(K, 2, 1)),
        (padding2d([(0, 1), (0, 1)]) | conv2d(K, 2, "valid"), conv2d(K, 2, "same")),
        (relu | padding2d(1) | max_pool2d(3, 2, "valid"), relu | max_pool2d(3, 2, 1)),
        (max_pool2d(3, 2, "same"), max_pool2d(3, 2, 0, ceil=True)),
        (padding2d(1) | avg_pool2d(3, 1, "valid"), avg_pool2d(3, 1, 1, count_padding=True)),
        (avg_pool2d(2, padding="valid"), avg_pool2d(2, padding=0, count_padding=True)),
        (avg_pool2d(2), ir.adaptive_avg_pool2d(4)),
        (ir.global_avg_pool2d(), ir.adaptive_avg_pool2d(1) | ir.flatten(channel_major=True)),
        (ir.global_max_pool2d(), max_pool2d(8) | ir.reshape([-1])),
        (ir.global_avg_pool2d() | ir.reshape([1, 1, 3]), ir.global_avg_pool2d(keepdims=True)),
        (relu, ir.dropout(0.5) | ir.adaptive_avg_pool2d(8) | activation("identity") | op(ops.Clip(0.0, None))),
        (ir.reshape([-1]), op(ops.Transpose((0, 3, 1, 2))) | ir.flatten()),
        (activation("leaky_relu", 0.3), activation("leaky_relu", 0.30000001192092896)),
    ],
)
def test_other_spellings_match(ours, theirs):
    assert pairs(ours, theirs).keys() == pairs(ours, ours).keys()
    assert pairs(theirs, ours).keys() == pairs(theirs, theirs).keys()


@pytest.mark.parametrize(
    ("ours", "theirs", "named"),
    [
        (conv2d(K, 2, "same"), conv2d(K, 2, 1), r"padding is \(\(0, 1\), \(0, 1\)\) in the source and \(\(1, 0\)"),
        (conv2d(K), conv2d([3, 3, 3, 5]), "kernel"),
        (padding2d(1) | max_pool2d(3, 2, "valid"), max_pool2d(3, 2, 1), r"source has 'pad'.*target has 'max_pool'"),
        (avg_pool2d(3, 1), avg_pool2d(3, 1, count_padding=True), "count_padding is False in the source and True"),
        (padding2d(1) | avg_pool2d(3, 1, "valid"), avg_pool2d(3, 1), "count_padding"),
        (relu, activation("relu6"), "function is relu in the source and relu6"),
        (conv2d(K), conv2d(K) | relu, "target goes on with 'relu'"),
        (conv2d(K) | relu, conv2d(K), "'relu'.*no such layer"),
        (op(ops.LayerNorm((3,), 1e-3, True, True)), op(ops.LayerNorm((3,), 1e-5, True, True)), "epsilon is 0.001"),
        (lambda x: [x | relu, x | conv2d(K)], relu, "number of outputs is 2 in the source and 1"),
        (lambda x: [x | relu, x | conv2d(K)], lambda x: [x | conv2d(K), x | relu], "outputs are other layers"),
        (lambda x: ir.concatenate([x, x | relu]), lambda x: ir.concatenate([x | relu, x]), "another order"),
        (
            conv2d(K, name="early") | relu | max_pool2d(2),
            conv2d(K, dilation=2, name="first") | relu | avg_pool2d(2),
            "'early' differs from the target's 'first'.*dilation",
        ),
    ],
)
def test_the_first_difference_is_named(ours, theirs, named):
    with pytest.raises(Mismatch, match=named):
        pairs(ours, theirs)


@pytest.mark.parametrize("pool", [max_pool2d(2), ir.global_max_pool2d()])
def test_a_relu_commutes_with_a_max_pool_and_no_other(pool):
    found = pairs(conv2d(K, name="a") | relu | pool, conv2d(K, name="b") | pool | relu)
    assert found["a"] == "b" and list(found.values())[-1] == "relu"
    with pytest.raises(Mismatch):
        pairs(relu | avg_pool2d(2), avg_pool2d(2) | relu)


def test_siblings_of_one_shape_go_by_what_reads_them():
    def ours(x):
        a, b = x | conv2d(K, name="a"), x | conv2d(K, name="b")
        return ir.add([ir.concatenate([a, b | relu]), x | conv2d([1, 1, 3, 8], name="skip")])

    def theirs(x):
        skip, a, b = x | conv2d([1, 1, 3, 8], name="b"), x | conv2d(K, name="a"), x | conv2d(K, name="c")
        return ir.add([skip, ir.concatenate([b, a | relu])])

    assert pairs(ours, theirs).items() >= {"a": "c", "b": "a", "skip": "b"}.items()


def test_two_layers_cannot_go_into_one():
    def two(x):
        return ir.concatenate([x | conv2d(K, name="a"), x | conv2d(K, name="b")])

    def one(x):
        return ir.concatenate([x | conv2d(K, name="c")] * 2)

    with pytest.raises(Mismatch, match="only 'c' where the source has 'a' and 'b'"):
        pairs(two, one)
    assert "c" in pairs(one, two)


def test_new_axes_match_a_reshape():
    assert pairs(ir.reshape([8, 8, 1, 3]), op(ops.Index((*[ops.WHOLE] * 3, None, ops.WHOLE))))["reshape"] == "index"


def test_nested_concatenations_match_a_flat_one_in_the_same_order():
    def nested(x):
        return ir.concatenate([ir.concatenate([x, x | relu]), x | conv2d(K)], name="all")

    def flat(x, step=1):
        return ir.concatenate([x, x | relu, x | conv2d(K)][::step], name="whole")

    assert pairs(nested, flat)["all"] == "whole"
    with pytest.raises(Mismatch):
        pairs(nested, lambda x: flat(x, -1))
