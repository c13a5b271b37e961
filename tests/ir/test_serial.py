import json

import pytest

from weightport import WeightportError, limits
from weightport.ir import add, conv2d, from_json, input, network, node, ops, sequence, to_json
from weightport.ir.graph import Probe
from weightport.ir.tensor import apply


def sample():
    x = input([None, None, 2]) | sequence(conv2d([3, 3, 2, 2]), name='a "block"\n')
    for _ in range(2):
        x = apply(ops.Dense((2, 2), False), x, tie="shared", trainable=False, origin=Probe("fc", 1, (0, 2, 3, 1)))
    return network([x, add([node(ops.Clip(float("-inf"), 6.0), x), 0.5])], "sample")


def test_a_graph_survives_strict_json():
    assert from_json(json.loads(json.dumps(to_json(sample()), allow_nan=False))) == sample()


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: data.update(format=2), "upgrade"),
        (lambda data: data.update(outputs=["nowhere"]), "do not match"),
        (lambda data: data.update(inputs=[]), "do not match"),
        (lambda data: data.update(nodes=[{}] * (limits.MAX_NODES + 1)), "limit"),
        (lambda data: data["nodes"].reverse(), "does not precede"),
        (lambda data: data["nodes"].append(data["nodes"][1]), "twice"),
        (lambda data: data["nodes"][1].update(shape=[None, 4, 4, 2]), "shape or the weights"),
        (lambda data: data["nodes"][3].update(tied="input"), "shape or the weights"),
        (lambda data: data["nodes"][1]["op"].update(name="lstm"), r"nodes\[1\].op"),
        (lambda data: data["nodes"][1]["op"].update(groups=True), r"op.groups cannot be True"),
        (lambda data: data["nodes"][1]["op"].update(flip=True), "flip"),
        (lambda data: data["nodes"][1]["op"].pop("stride"), "stride"),
    ],
)
def test_damage_is_refused(damage, reason):
    data = to_json(sample())
    damage(data)
    with pytest.raises(WeightportError, match=reason):
        from_json(data)
