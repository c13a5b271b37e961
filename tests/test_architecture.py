"""Imports point one way, and frameworks load only when they are needed."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import weightport

ROOT = Path(__file__).parents[1]
HEAVY = {"torch", "torchvision", "keras", "tf_keras", "tensorflow", "jax", "rich", "requests", "huggingface_hub", "PIL"}

# A part may import those in earlier rows, and no other.
LAYERS = [
    {"version", "errors", "progress", "wording"},
    {"limits"},
    {"ir"},
    {"specs", "manifest"},
    {"backends", "checkpoints", "folder"},
    {"passes"},
    {"sources"},
    {"tasks"},
    {"into"},
    {"verification"},
    {"conversion", "api"},
    {"cli", "__init__"},
    {"__main__"},
]
RANKS = {part: rank for rank, parts in enumerate(LAYERS) for part in parts}


def modules():
    for folder, prefix in (("weightport", ()), ("specs", ("specs",))):
        for path in sorted((ROOT / folder).rglob("*.py")):
            yield (*prefix, *path.relative_to(ROOT / folder).with_suffix("").parts), path


def imports(path):
    """What a file imports from weightport, at any depth of its code."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for first, *rest in (f"{prefix}{alias.name}".split(".") for alias in node.names):
                if first == "weightport":
                    yield tuple(rest) or ("__init__",)


def test_imports_point_one_way():
    wrong = {
        f"{path.relative_to(ROOT)} imports {used[0]}"
        for name, path in modules()
        for used in imports(path)
        if used[0] != name[0] and RANKS[used[0]] >= RANKS[name[0]]
    }
    assert not wrong


def test_neither_backend_knows_the_other():
    both = {("backends", "keras"), ("backends", "torch")}
    assert not [path for name, path in modules() for used in imports(path) if {name[:2], used[:2]} == both]


def test_every_package_is_shipped():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) == {".".join(("weightport", *name[:-1])) for name, _ in modules()}


def loaded_by(code):
    script = f"{code}\nimport sys; print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    return {name.partition(".")[0] for name in output.splitlines()[-1].split()}


def command(*arguments):
    return f"from weightport.cli import main; main({list(map(str, arguments))}, standalone_mode=False)"


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import weightport", {"numpy", "h5py", "click"}),
        ("import weightport.ir", {"h5py", "click", "safetensors"}),
        ("from weightport import *", set()),
        (command("--help"), {"numpy", "h5py"}),
    ],
)
def test_importing_loads_no_framework(code, unwanted):
    assert not loaded_by(code) & (HEAVY | unwanted)


def test_an_unverified_conversion_loads_no_framework(tiny_files, tmp_path):
    from tests.tiny import LOCATION

    there = command("convert", tiny_files["keras"], "--to", "torch", "--no-verify", "-o", tmp_path / "a")
    back = command(
        "convert", LOCATION, "--weights", tiny_files["torch"], "--to", "keras", "--no-verify", "-o", tmp_path / "b"
    )
    assert not loaded_by(f"{there}\n{back}") & HEAVY
    assert (tmp_path / "a" / "model.safetensors").exists() and (tmp_path / "b" / "model.keras").exists()


def test_the_public_names_exist_and_no_others():
    assert all(getattr(weightport, name) for name in weightport.__all__)
    assert callable(weightport.verify) and callable(weightport.convert) and callable(weightport.load)
    with pytest.raises(AttributeError):
        weightport.export  # noqa: B018
