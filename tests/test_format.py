"""Folders that the first release wrote keep verifying."""

import json
import shutil
from pathlib import Path

import pytest

import weightport
from weightport.manifest import read_manifest

FIXTURES = Path(__file__).parent / "fixtures" / "format1"


@pytest.mark.parametrize("name", ["to-torch", "to-keras"])
def test_a_format_1_folder_verifies(cli, name):
    result = cli("verify", FIXTURES / name, "--json")
    assert result.exit_code == 0, result.output
    report = json.loads(result.stdout)
    assert report["passed"] is True and len(report["float32"]["layers"]) >= 5


def test_a_format_1_folder_may_be_replaced(tmp_path):
    out = shutil.copytree(FIXTURES / "to-keras", tmp_path / "out")
    weightport.convert(FIXTURES / "net.keras", "torch", out, verify=False, force=True)
    assert read_manifest(out).framework == "torch" and not (out / "model.keras").exists()
