import json

import click
import pytest
from click.testing import CliRunner

from weightport.cli.options import source_options
from weightport.specs import NETWORKS
from weightport.wording import printable


def parsed(*arguments):
    found = []
    command = click.command("probe")(source_options(lambda source: found.append(source)))
    CliRunner().invoke(command, ["name", *arguments], catch_exceptions=False)
    return found[0]


@pytest.mark.parametrize(
    ("text", "value"),
    [("17", 17), ("0.5", 0.5), ("false", False), ("True", True), ("none", None), ("avg", "avg"), ("a=b", "a=b"),
     ("64,64,3", (64, 64, 3)), ("[2, 2]", [2, 2]), ("'17'", "17"), ("", ""), ("exit(1)", "exit(1)")],
)  # fmt: skip
def test_a_setting_is_a_literal_or_else_text(text, value):
    found = parsed("--set", f"key={text}").settings["key"]
    assert (found, type(found)) == (value, type(value))


def test_input_shapes_repeat_and_take_the_usual_spellings():
    shapes = parsed("--input-shape", "3,8,9", "--input-shape", "(5, 6)", "--input-shape", "7x7x1").input_shapes
    assert shapes == ((3, 8, 9), (5, 6), (7, 7, 1))


def test_control_characters_do_not_reach_the_terminal():
    assert printable("é\x1b[2J\r\ud800\n", keep="\n") == "é\\x1b[2J\\r\\ud800\n"


def test_list_has_every_network(cli):
    listed = {entry["name"]: entry for entry in json.loads(cli("list", "--json").stdout)}
    assert list(listed) == list(NETWORKS) == [line.split()[0] for line in cli("list").stdout.splitlines()[1:]]
    assert listed["inception_v3"]["imagenet"] == ["keras", "torch"]
    assert (listed["resnet34"]["imagenet"], listed["lenet"]["classes"]) == (["torch"], {})
