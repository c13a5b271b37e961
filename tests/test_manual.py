"""The pages on the commands, the library, the output folder and trust say what the code does."""

import json
import re
from pathlib import Path

from tools.commands_page import page
from weightport import limits

DOCS = Path(__file__).parents[1] / "docs"


def text(name):
    return (DOCS / name).read_text(encoding="utf-8")


def test_the_command_reference_is_current():
    assert text("commands.md") == page() + "\n", "run: python -m tools.commands_page > docs/commands.md"


def test_the_library_examples_run(tmp_path, monkeypatch):
    import keras

    keras.utils.set_random_seed(0)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", text("library.md"), re.DOTALL)), {})
    assert (tmp_path / "digits-torch" / "model.safetensors").is_file()


def test_every_key_of_the_manifest_is_described(tiny_files):
    section = text("folder.md").partition("## weightport.json")[2]
    described = re.findall(r"`(\w+)`", "".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)))
    assert sorted(described) == sorted(json.loads(tiny_files["torch"].with_name("weightport.json").read_text()))


def test_the_stated_limits_are_the_real_ones():
    stated = re.findall(r"\| ([\d,]+) \|$", text("trust.md"), re.MULTILINE)
    assert stated == [f"{value:,}" for name, value in vars(limits).items() if name.startswith("MAX_")]
