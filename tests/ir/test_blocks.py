from weightport.ir import activation, add, block, input, linear, network, ops, sequence
from weightport.ir.blocks import Block, nest
from weightport.ir.tensor import Frame, apply

RELU, DENSE = ops.Activation("relu"), ops.Dense((2, 2), True)


@block
def residual(x):
    return add([x, x | linear(2)])


def outline(tree):
    return [{item.name: outline(item)} if isinstance(item, Block) else item.name for item in tree.items]


def test_scopes_become_a_tree_with_each_blocks_inputs_and_outputs():
    root = nest(network(input([2]) | sequence(residual(), residual(name="last"), name="body") | activation("relu")))
    inner = [{name: [f"body.{name}.dense", f"body.{name}.add"]} for name in ("residual", "last")]
    assert outline(root) == [{"body": inner}, "relu"]
    body = root.items[0]
    assert (body.inputs, body.outputs) == (["input"], ["body.last.add"])


def test_an_interrupted_block_is_dissolved():
    frame = Frame("block", "kind")
    x = apply(RELU, apply(RELU, apply(RELU, input([2]), frame=frame, name="a"), name="b"), frame=frame, name="c")
    assert outline(nest(network(x))) == ["block.a", "b", "block.c"]


def test_only_blocks_that_share_weights_with_the_outside_are_dissolved():
    outer = Frame("outer", "kind")
    x = input([2])
    for name in ("first", "second"):
        x = apply(DENSE, x, frame=Frame(name, "inner", outer), tie="weights")
    assert outline(nest(network(x))) == [{"outer": ["outer.first.dense", "outer.second.dense"]}]
