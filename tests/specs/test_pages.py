"""The pages on the zoo and on defining a network say what the code does."""

import json
import re
import shlex
from pathlib import Path

from safetensors.numpy import load_file

from tools.zoo_table import table
from weightport import ir
from weightport.sources.settings import defaults
from weightport.specs import NETWORKS

ZOO, DEFINING = ((Path(__file__).parents[2] / "docs" / name).read_text("utf-8") for name in ("zoo.md", "defining.md"))


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", DEFINING, re.DOTALL)


def test_the_table_of_the_zoo_is_current():
    assert f"-->\n{table()}\n\n" in ZOO, "paste the output of: python -m tools.zoo_table"


def test_every_setting_and_every_function_of_the_builder_is_described():
    settings = {key for network in NETWORKS.values() for v in network.versions.values() for key in defaults(v.build)}
    assert [key for key in settings if f"`{key}=" not in ZOO] == []
    reference = DEFINING.partition("## The builder")[2]
    assert [name for name in ir.__all__ if name.islower() and not re.search(rf"`{name}[(`]", reference)] == []


def test_the_examples_of_a_spec_run_and_print_what_is_shown(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("seven.py").write_text("\n".join(blocks("python")), encoding="utf-8")
    for example in "".join(blocks("console")).split("$ weightport ")[1:]:
        command, _, shown = example.partition("\n")
        assert cli(*shlex.split(command)).output == shown
    for command in "".join(blocks("sh")).splitlines():
        result = cli(*shlex.split(command)[1:])
        assert result.exit_code == 0, result.output

    assert "first.tall.conv.weight" in load_file("seven-torch/model.safetensors")
    assert Path("seven-torch/model.py").read_text().count("class Mixed(") == 1
    assert json.loads(Path("seven-torch/weightport.json").read_text())["verification"]["passed"]
    assert json.loads(Path("seven-keras/weightport.json").read_text())["outputs"][0]["shape"] == [None, 3]
