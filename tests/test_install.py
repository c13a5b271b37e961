"""Installed as a user installs it, outside the checkout and with no framework."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import weightport
from tests.tiny import weighted
from weightport.specs import NETWORKS

ROOT = Path(__file__).parents[1]


def call(*command, cwd, status=0):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def wheel(folder):
    """Built from a source archive of a clone, so that a file missing from either shows."""
    call("git", "clone", ROOT, "clone", cwd=folder)
    call(sys.executable, "-m", "build", "--outdir", "dist", "clone", cwd=folder)
    shutil.rmtree(folder / "clone")
    return next(folder.glob("dist/*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.sweep
@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_the_last_commit_installs_and_converts_both_ways(requirement, tmp_path):
    files = call("git", "ls-tree", "-r", "--name-only", "HEAD", "weightport", "specs", cwd=ROOT).stdout.splitlines()
    call(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    call(tmp_path / "venv/bin/pip", "install", requirement(tmp_path), cwd=tmp_path)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    assert not [name for name in ("torch", "keras", "tensorflow", "specs") if (packages / name).exists()]
    assert not [name for name in files if not (packages / "weightport" / name.removeprefix("weightport/")).is_file()]

    def command(*arguments, status=0):
        return call(tmp_path / "venv/bin/weightport", *arguments, cwd=tmp_path, status=status)

    weightport.convert(weighted(NETWORKS["lenet5"].versions["torch"].build()), "torch", tmp_path / "a", verify=False)
    command("convert", "lenet5", "--weights", "a/model.safetensors", "--to", "keras", "-o", "b", "--no-verify")
    command("convert", "b/model.keras", "--to", "torch", "-o", "c", "--no-verify")
    first, last = (weightport.load("lenet5", weights=tmp_path / name / "model.safetensors").weights for name in "ac")
    assert all((first[key] == last[key]).all() for key in first)

    assert (
        json.loads(command("summary", "inception_v3", "--from", "torch", "--json").stdout)["parameters"] == 23_834_568
    )
    command("plot", "b/model.keras", "-o", "plot.svg")
    assert "pip install torch" in command("convert", "b/model.keras", "--to", "torch", status=2).stderr
