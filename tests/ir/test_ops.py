"""Shape inference: a row for each op that fits, and one for each rule that it enforces."""

import pytest

from weightport.errors import ShapeError, WeightportError
from weightport.ir import ops
from weightport.ir.graph import infer
from weightport.ir.serial import decode, encode

IMAGE, FREE, VECTOR = (None, 9, 8, 4), (None, None, None, 4), (None, 6)
VALID, ONE = ((0, 0), (0, 0)), (1, 1)


def conv(kernel, stride=ONE, padding=VALID, dilation=ONE, groups=1):
    return ops.Conv(kernel, stride, padding, dilation, groups, bias=True)


def deconv(kernel, crop=VALID, groups=1):
    return ops.ConvTranspose(kernel, (2, 2), crop, ONE, groups, bias=False)


FITS = [
    (ops.Input(FREE), [], FREE),
    (ops.Parameter((3, 4)), [], (3, 4)),
    (ops.Constant((1.0, float("-inf")), (2, 1)), [], (2, 1)),
    (conv((1, 7, 4, 5)), [IMAGE], (None, 9, 2, 5)),
    (conv((3, 3, 4, 5), (2, 2), "same"), [IMAGE], (None, 5, 4, 5)),
    (conv((3, 3, 2, 6), dilation=(2, 3), groups=2), [IMAGE], (None, 5, 2, 6)),
    (conv((3, 3, 4, 5), padding=((0, 1), (2, 2))), [IMAGE], (None, 8, 10, 5)),
    (conv((3, 3, 4, 5), (2, 2)), [FREE], (None, None, None, 5)),
    (deconv((3, 3, 4, 5), ((1, 1), (0, -1)), groups=2), [IMAGE], (None, 17, 18, 10)),
    (ops.Dense((4, 7), True), [IMAGE], (None, 9, 8, 7)),
    (ops.MaxPool((2, 2), (2, 2), VALID), [IMAGE], (None, 4, 4, 4)),
    (ops.AvgPool((2, 2), (2, 2), "same", False), [IMAGE], (None, 5, 4, 4)),
    (ops.AdaptivePool("mean", (2, 3)), [FREE], (None, 2, 3, 4)),
    (ops.Reduce("mean", (1, 2), False), [FREE], (None, 4)),
    (ops.Reduce("max", (3,), True), [IMAGE], (None, 9, 8, 1)),
    (ops.BatchNorm(1e-3, 0.9, True, True, False), [FREE], FREE),
    (ops.LayerNorm((3,), 1e-6, True, False), [FREE], FREE),
    (ops.GroupNorm(2, 1e-5, True, True), [IMAGE], IMAGE),
    (ops.Activation("leaky_relu", 0.2), [IMAGE], IMAGE),
    (ops.Clip(None, 6.0), [IMAGE], IMAGE),
    (ops.PRelu((1, 1, 4)), [FREE], FREE),
    (ops.Softmax(1, True), [VECTOR], VECTOR),
    (ops.Rescale((1.0, 2.0, 3.0, 4.0), (0.5,)), [IMAGE], IMAGE),
    (ops.Elementwise("add"), [FREE, IMAGE, (4,), ()], IMAGE),
    (ops.Einsum("bhwc,cd->bd"), [IMAGE, (4, 3)], (None, 3)),
    (ops.Concatenate(3), [IMAGE, FREE], (None, 9, 8, 8)),
    (ops.Concatenate(1), [IMAGE, FREE], (None, None, 8, 4)),
    (ops.Flatten((3, 1, 2)), [IMAGE], (None, 288)),
    (ops.Reshape((None, -1, 16)), [IMAGE], (None, 18, 16)),
    (ops.Reshape((None, -1, 4)), [FREE], (None, None, 4)),
    (ops.Transpose((0, 3, 1, 2)), [IMAGE], (None, 4, 9, 8)),
    (ops.Index((ops.WHOLE, (1, -1, 2), -1, None, ops.WHOLE)), [IMAGE], (None, 4, 1, 4)),
    (ops.Take(3, (3, 0, 0)), [IMAGE], (None, 9, 8, 3)),
    (ops.Pad(((0, 0), (1, 2), (0, 1), (0, 0)), "reflect", 0.0), [IMAGE], (None, 12, 9, 4)),
    (ops.Resize((2, 3), True, "nearest", "floor"), [IMAGE], (None, 18, 24, 4)),
    (ops.Resize((5, 5), False, "linear", "corners"), [FREE], (None, 5, 5, 4)),
    (ops.DepthToSpace(2, True), [IMAGE], (None, 18, 16, 1)),
    (ops.Dropout(0.5, "channel"), [IMAGE], IMAGE),
]

MISFITS = [
    (ops.Input((1, 4)), [], "batch axis has to be free"),
    (ops.Input((None, 0)), [], "would be empty"),
    (ops.Constant((1.0,), (2,)), [], "do not fill"),
    (conv((3, 3, 3, 5)), [IMAGE], "expects 3 input channels, got 4"),
    (conv((3, 3, 4, 5)), [IMAGE, IMAGE], "takes one tensor"),
    (conv((3, 9, 4, 5)), [IMAGE], "larger than the input"),
    (conv((3, 4, 5)), [IMAGE], "bad kernel"),
    (conv((3, 3, 4, 5), (0, 1)), [IMAGE], "positive"),
    (conv((3, 3, 2, 5), groups=2), [IMAGE], "groups do not divide"),
    (conv((3, 3, 4, 5), padding=((-1, 0), (0, 0))), [IMAGE], "bad padding"),
    (conv((3, 3, 6, 5)), [VECTOR], "needs 2 spatial axes"),
    (deconv((3, 3, 4, 5), ((-1, 0), (0, 0))), [IMAGE], "only the end"),
    (deconv((3, 3, 4, 5), ((10, 10), (0, 0))), [IMAGE], "would be empty"),
    (ops.Dense((5, 2), True), [VECTOR], "expects 5 input channels, got 6"),
    (ops.MaxPool((10, 2), ONE, VALID), [IMAGE], "larger than the input"),
    (ops.AdaptivePool("max", (2,)), [IMAGE], "does not fit"),
    (ops.Reduce("sum", (2, 1), False), [IMAGE], "ascending"),
    (ops.BatchNorm(1e-3, 0.9, True, True, False), [(None, None)], "fixed size"),
    (ops.LayerNorm((1, 2, 3), 1e-6, True, True), [FREE], "fixed size"),
    (ops.GroupNorm(3, 1e-5, True, True), [IMAGE], "groups do not divide"),
    (ops.Activation("rleu"), [IMAGE], "unknown function"),
    (ops.Activation("elu"), [IMAGE], "alpha"),
    (ops.PRelu((3,)), [VECTOR], "do not fit"),
    (ops.Softmax(-1, False), [VECTOR], "axes"),
    (ops.Rescale((1.0, 2.0), (0.0,)), [IMAGE], "one per channel"),
    (ops.Elementwise("add"), [IMAGE, (None, 9, 8, 3)], "4 and 3 have to be equal"),
    (ops.Elementwise("add"), [IMAGE], "at least two"),
    (ops.Einsum("bc,cd->bd"), [VECTOR, (5, 2)], "6 and 5 have to be equal"),
    (ops.Einsum("bc->bz"), [VECTOR], "does not fit"),
    (ops.Concatenate(3), [IMAGE, (None, 9, 7, 4)], "8 and 7 have to be equal"),
    (ops.Concatenate(1), [IMAGE, VECTOR], "one rank"),
    (ops.Flatten((1, 2)), [IMAGE], "does not order"),
    (ops.Reshape((None, 7, -1)), [IMAGE], "cannot be reshaped"),
    (ops.Reshape((None, -1, -1)), [IMAGE], "bad shape"),
    (ops.Transpose((0, 1, 1, 2)), [IMAGE], "does not order"),
    (ops.Index((ops.WHOLE, 6)), [VECTOR], "outside an axis"),
    (ops.Index((ops.WHOLE, (None, None, -1))), [VECTOR], "positive"),
    (ops.Take(1, (6,)), [VECTOR], "0..5"),
    (ops.Pad(VALID, "constant", 0.0), [IMAGE], "bad padding"),
    (ops.Resize((2, 2), True, "nearest", "corners"), [IMAGE], "do not fit"),
    (ops.DepthToSpace(3, False), [IMAGE], "does not divide"),
    (ops.Dropout(1.0, "element"), [IMAGE], "rate"),
]


def label(value):
    return value.name if isinstance(value, ops.Op) else ""


def test_every_op_has_a_row():
    assert {op.name for op, _, _ in FITS} == set(ops.OPS)


@pytest.mark.parametrize(("op", "shapes", "result"), FITS, ids=label)
def test_an_op_infers_its_shape_and_survives_json(op, shapes, result):
    assert infer("node", op, shapes) == result
    assert decode(ops.Op, encode(op), "op") == op


@pytest.mark.parametrize(("op", "shapes", "reason"), MISFITS, ids=label)
def test_a_misfit_names_the_node_the_rule_and_the_shapes(op, shapes, reason):
    with pytest.raises(ShapeError) as caught:
        infer("stem.first", op, shapes)
    for part in (f"{op.name} 'stem.first'", reason, *(str(list(shape)) for shape in shapes)):
        assert part in str(caught.value)


def test_weights_have_the_documented_layouts():
    assert conv((1, 7, 2, 6), groups=2).weights(IMAGE) == {"kernel": (1, 7, 2, 6), "bias": (6,)}
    assert ops.ConvTranspose((3, 3, 4, 5), ONE, VALID, ONE, 2, True).weights(IMAGE)["bias"] == (10,)
    assert list(ops.BatchNorm(1e-3, 0.9, False, True, False).weights(IMAGE)) == ["beta", "mean", "variance"]
    assert ops.LayerNorm((2, 3), 1e-6, True, False).weights(IMAGE) == {"gamma": (8, 4)}


@pytest.mark.parametrize(
    ("op", "shapes"),
    [(ops.Input((None, 2**20, 2**20)), []), (ops.Input((None, *[1] * 8)), []), (ops.Dense((6, 2**31), True), [VECTOR])],
)
def test_sizes_past_the_limits_are_refused(op, shapes):
    with pytest.raises(WeightportError, match="limit"):
        infer("node", op, shapes)
