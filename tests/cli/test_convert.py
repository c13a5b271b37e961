import json
import os
import runpy
from dataclasses import replace

import pytest

from tests.tiny import LOCATION, contents
from weightport.backends.torch import emit as torch_emitter
from weightport.sources.files import sha256


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_verified_conversion_says_a_few_lines_and_how_to_load_it(run, tiny_files, tmp_path):
    done = run("convert", tiny_files["keras"], "--to", "torch", env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0"})
    assert done.returncode == 0, done.stderr
    assert all(line.endswith(" ...") for line in done.stderr.splitlines())
    lines = done.stdout.splitlines()
    assert lines[0] == "Converted tiny from Keras to PyTorch: 159 parameters."
    assert "Verified" in done.stdout and "limit 1e-04" in done.stdout and len(lines) < 12
    assert sorted(contents(tmp_path)) == [
        f"model-torch/{n}" for n in ("model.py", "model.safetensors", "weightport.json")
    ]
    manifest = json.loads((tmp_path / "model-torch" / "weightport.json").read_text())
    assert manifest["verification"]["passed"] is True and manifest["verification"]["error"] < 1e-5
    exec("\n".join(line.strip() for line in lines[-2:]), names := {})
    assert not names["model"].training


def test_json_is_one_document_whatever_the_users_code_prints(cli, tiny_files, tmp_path):
    (tmp_path / "loud.py").write_text("from tests.tiny import tiny\nprint('hello')")
    result = cli("convert", "loud.py:tiny", "--weights", tiny_files["torch"], "--to", "keras", "--no-verify", "--json")
    document = json.loads(result.stdout)
    assert (result.exit_code, document["folder"], document["verification"]) == (0, str(tmp_path / "tiny-keras"), None)
    assert document["inputs"] == [{"name": "image", "shape": [None, 10, 8, 3], "transpose": [0, 2, 3, 1]}]
    sources = (tmp_path / "loud.py", tiny_files["torch"])
    assert document["provenance"]["hashes"] == {str(path): sha256(path) for path in sources}
    assert "hello" in result.stderr


def test_a_failed_verification_exits_1_and_leaves_the_earlier_output(cli, tiny_files, tmp_path, monkeypatch):
    command = ("convert", tiny_files["keras"], "--to", "torch", "-o", "out", "--force", "--json")
    assert cli(*command, "--no-verify").exit_code == 0
    before, emit = contents(tmp_path), torch_emitter.emit

    def faulty(model, inference):
        emitted = emit(model, inference)
        return replace(emitted, source=emitted.source.replace("eps=0.001", "eps=0.1"))

    monkeypatch.setattr(torch_emitter, "emit", faulty)
    result = cli(*command)
    assert (result.exit_code, json.loads(result.stdout)["verification"]["passed"]) == (1, False)
    assert "batch_norm" in result.stderr and "Nothing was written" in result.stderr
    assert contents(tmp_path) == before


def test_a_folder_loads_from_anywhere_after_it_is_moved(cli, tiny_files, tmp_path):
    assert cli("convert", tiny_files["keras"], "--to", "TORCH", "-o", "a b/résumé", "--no-verify").exit_code == 0
    moved = (tmp_path / "a b" / "résumé").rename(tmp_path / "moved")
    assert "import weightport" not in (moved / "model.py").read_text()
    assert sum(p.numel() for p in runpy.run_path(str(moved / "model.py"))["load"]().parameters()) == 159


def test_a_terminal_that_cannot_show_a_name_gets_it_escaped(run, tiny_files):
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = run("convert", tiny_files["keras"], "--to", "torch", "-o", "層", "--no-verify", env=environment)
    assert done.returncode == 0 and r"Wrote \u5c64" in done.stdout


def test_the_same_input_gives_the_same_bytes(run, tiny_files, tmp_path):
    sources = {"torch": [tiny_files["keras"]], "keras": [LOCATION, "--weights", tiny_files["torch"]]}
    for seed, zone in (("1", "UTC"), ("2", "Asia/Tokyo")):
        environment = os.environ | {"PYTHONHASHSEED": seed, "TZ": zone}
        for to, source in sources.items():
            done = run("convert", *source, "--to", to, "-o", f"out/{to}", "--no-verify", env=environment)
            assert done.returncode == 0, done.stderr
        (tmp_path / "out").rename(tmp_path / seed)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([], "Missing option '--to'"),
        (["--to", "onnx"], "not one of"),
        (["--to", "torch", "--input-shape", "3,-1"], "positive sizes"),
        (["--to", "torch", "--set", "classes"], "KEY=VALUE"),
        (["--to", "torch", "--set", "classes=4"], "--set does not apply"),
        (["--to", "torch", "--from", "torch"], "Leave --from out"),
        (["--to", "torch", "--weights", "imagenet"], "goes with a name"),
        (["--to", "torch", "--weights", "nowhere.h5"], "no file nowhere.h5"),
        (["--to", "torch", "--optimize", "--into", "torchvision.models:vgg16"], "Choose one"),
        (["--to", "torch", "-o", ""], "working directory"),
    ],
)
def test_bad_usage_exits_2(cli, tiny_files, tmp_path, arguments, reason):
    result = cli("convert", tiny_files["keras"], "--no-verify", *arguments)
    assert (result.exit_code, result.stdout, os.listdir(tmp_path)) == (2, "", [])
    assert reason in result.stderr
