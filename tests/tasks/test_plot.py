import itertools
import re
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from weightport import ir
from weightport.ir import ops
from weightport.specs import NETWORKS
from weightport.tasks.plot import plot

SVG = "{http://www.w3.org/2000/svg}"


def boxes(element, x=0.0, y=0.0):
    """Each layer's rectangle, as left, top, right and bottom in the picture."""
    if moved := re.fullmatch(r"translate\((\S+) (\S+)\)", element.get("transform", "")):
        x, y = x + float(moved[1]), y + float(moved[2])
    if element.tag == f"{SVG}rect" and element.get("class") not in (None, "frame"):
        left = x + float(element.get("x"))
        yield left, y, left + float(element.get("width")), y + float(element.get("height"))
    for child in element:
        yield from boxes(child, x, y)


def check(graph):
    root = ET.fromstring(plot(graph))
    named = {line.partition(": ")[0] for tip in root.iter(f"{SVG}title") for line in tip.text.splitlines()}
    assert named >= {node.name for node in graph.nodes if not isinstance(node.op, ops.Constant)}
    found = list(boxes(root))
    for left, top, right, bottom in found:
        assert 0 <= left < right <= int(root.get("width"))
        assert 0 <= top < bottom <= int(root.get("height"))
    for a, b in itertools.combinations(found, 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]
    return root


@pytest.mark.parametrize("name", NETWORKS)
def test_every_layer_of_the_zoo_has_a_place_of_its_own(name):
    root = check(next(iter(NETWORKS[name].versions.values())).build())
    assert int(root.get("height")) < 6 * int(root.get("width"))


@settings(max_examples=60)
@given(st.data())
def test_random_graphs(data):
    tensors = [ir.input([4]) for _ in range(data.draw(st.integers(1, 3)))]

    def grow():
        a, b = (tensors[data.draw(st.integers(0, len(tensors) - 1))] for _ in range(2))
        steps = [
            lambda: a | ir.linear(4),
            lambda: a | ir.activation("relu"),
            lambda: ir.add([a, b]),
            lambda: ir.mul([a, 2.0]),
            lambda: ir.mul([a, ir.parameter([4]) | ir.activation("exp")]),
        ]
        tensors.append(steps[data.draw(st.integers(0, 4))]())

    @ir.block
    def unit(x):
        for _ in range(data.draw(st.integers(1, 4))):
            unit(x) if data.draw(st.integers(0, 9)) == 9 else grow()

    for _ in range(data.draw(st.integers(0, 8))):
        unit(tensors[0]) if data.draw(st.booleans()) else grow()
    picks = data.draw(st.lists(st.integers(0, len(tensors) - 1), max_size=3))
    check(ir.network([tensors[-1], *(tensors[i] for i in picks)]))


def test_a_deep_graph_needs_no_recursion():
    x = ir.input([4])
    for _ in range(1500):
        x = ir.add([x, x | ir.linear(4)])
    assert len(list(boxes(ET.fromstring(plot(ir.network(x)))))) == 3002


def test_names_stay_text():
    name = '</text><script>alert("x")</script>&\x00\n]]>'
    block = ir.block(lambda: ir.linear(2, name=name) | ir.linear(2))
    root = ET.fromstring(plot(ir.network(ir.input([2], name=name) | block(name=name), name=name)))
    assert {element.tag.removeprefix(SVG) for element in root.iter()} == {
        *("svg", "style", "marker", "path", "rect", "g", "text", "title")
    }
    assert any(text.text.startswith("</text><script>") for text in root.iter(f"{SVG}text"))


def test_the_picture_in_the_docs_is_what_the_command_draws(cli, tmp_path):
    assert cli("plot", "inception_v3", "--from", "torch", "-o", tmp_path / "net.svg").exit_code == 0
    assert [path.name for path in tmp_path.iterdir()] == ["net.svg"]
    drawn = (tmp_path / "net.svg").read_bytes()
    assert drawn == (Path(__file__).parents[2] / "docs" / "inception_v3.svg").read_bytes()
    assert {"Mixed_5b", "mix_typ4", "conv 1×7", "17×17×768"} <= {
        t.text for t in ET.fromstring(drawn).iter(f"{SVG}text")
    }


def test_other_formats_are_refused(cli, tmp_path):
    result = cli("plot", "lenet", "-o", tmp_path / "net.png")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert "net.svg" in result.stderr
