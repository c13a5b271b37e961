"""Files as people really have them."""

import importlib.util
import json
import os
import shutil
import zipfile

import pytest

import weightport
from tests.tiny import LOCATION, weighted
from weightport.specs import NETWORKS

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a2146\nsize 96112376\n"


@pytest.fixture
def refused(cli, tmp_path):
    """The message of a conversion that has to end with one error, status 2 and no output."""

    def convert(*arguments, verify=False):
        result = cli(
            "convert", *arguments, "--to", "torch", "-o", tmp_path / "new" / "out", *["--no-verify"] * (not verify)
        )
        assert (result.exit_code, result.stdout, result.stderr.count("Error: ")) == (2, "", 1)
        assert not (tmp_path / "new").exists() and not list(tmp_path.glob(".*"))
        return result.stderr.partition("Error: ")[2]

    return convert


@pytest.fixture(scope="module")
def parts(tiny_files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unzipped")
    with zipfile.ZipFile(tiny_files["keras"]) as archive:
        archive.extractall(folder)
    return {**tiny_files, "folder": folder, "json": folder / "config.json", "h5": folder / "model.weights.h5"}


@pytest.mark.parametrize("role", [(), (LOCATION, "--weights"), ("lenet", "--weights")], ids=len)
@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "no file"),
        (b"", "is empty"),
        (LFS, "git lfs pull"),
        (b"\n\n<!DOCTYPE html>\n<html lang='en'>", "HTML"),
        (b"\xef\xbb\xbf<HTML><body>Sign in", "HTML"),
        (b"404: Not Found", "weightport"),
        (bytes(range(256)), "weightport"),
        (b'{"error": "quota exceeded"}', "weightport"),
    ],
    ids=["missing", "empty", "lfs", "html", "bom", "text", "binary", "json"],
)
def test_what_is_no_model_is_named(refused, tmp_path, role, content, reason):
    path = tmp_path / "model.h5"
    if content is not None:
        path.write_bytes(content)
    message = refused(*role, path)
    assert reason in message and str(path) in message


@pytest.mark.parametrize("kind", ["keras", "json", "h5", "torch"])
@pytest.mark.parametrize("share", [0.001, 0.05, 0.5, 0.99])
def test_a_truncated_file_is_named(refused, parts, tmp_path, kind, share):
    content, path = parts[kind].read_bytes(), tmp_path / parts[kind].name
    path.write_bytes(content[: 1 + int(share * len(content))])
    arguments = {"keras": [path], "json": [path, "--weights", parts["h5"]]}.get(kind, [LOCATION, "--weights", path])
    assert str(path) in refused(*arguments)


def test_a_process_that_met_damaged_hdf5_ends_in_good_order(run, parts, tmp_path):
    (tmp_path / "cut.h5").write_bytes(parts["h5"].read_bytes()[:3000])
    assert run("convert", tmp_path / "cut.h5", "--to", "torch", "--no-verify", cwd=tmp_path).returncode == 2


def test_a_pipe_is_refused_rather_than_waited_for(refused, tmp_path):
    os.mkfifo(tmp_path / "pipe.h5")
    assert "not a regular file" in refused(tmp_path / "pipe.h5")


def test_half_a_model_asks_for_the_other_half(refused, parts):
    assert "no architecture" in refused(parts["h5"])
    assert "file.py:MyNet --input-shape" in refused(parts["torch"], verify=True)
    assert "Add --weights" in refused(parts["json"])


def test_weights_of_a_zoo_network_say_which(refused, parts, tmp_path):
    model = weighted(NETWORKS["lenet5"].versions["torch"].build())
    weights = weightport.convert(model, "torch", tmp_path / "lenet5", verify=False).folder / "model.safetensors"
    assert f"lenet5 --from torch --weights {weights}" in refused(weights)
    assert all("fits lenet5" in refused(source, "--weights", weights) for source in ("lenet", LOCATION))
    weights = weightport.convert(model, "keras", tmp_path / "keras", verify=False).folder / "model.keras"
    assert "fits lenet5" in refused(parts["json"], "--weights", weights)


def test_near_misses_point_to_what_works(refused, parts, tmp_path):
    assert "Did you mean resnet50" in refused("resnet_50")
    assert "tiny.py:NAME" in refused(LOCATION.rpartition(":")[0])
    assert "model.py:load --input-shape 3,10,8" in refused(parts["torch"].parent)
    assert str(parts["keras"]) in refused(parts["keras"].parent)
    (tmp_path / "saved_model.pb").touch()
    assert "SavedModel" in refused(tmp_path)


@pytest.mark.parametrize(
    ("missing", "remedy"), [("torch", "pip install torch"), ("keras", "pip install keras tensorflow")]
)
def test_a_missing_framework_gives_the_pip_command(refused, parts, monkeypatch, missing, remedy):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: None if name == missing else find(name, *rest))
    message = refused(parts["keras"], verify=True)
    assert remedy in message and "--no-verify" in message


@pytest.mark.parametrize(
    "name", ["MODEL.KERAS", "model.h5", "model.pth", "model.py", "lenet", "mon modèle (1).json", "a:b", "~old.h5"]
)
def test_any_name_will_do(parts, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    expected = parts["torch"].read_bytes()
    for kind, source, weights in (("keras", name, None), ("h5", parts["json"], name), ("torch", LOCATION, name)):
        shutil.copy(parts[kind], name)
        done = weightport.convert(source, "torch", f"from {kind}", weights=weights, verify=False)
        assert (done.folder / "model.safetensors").read_bytes() == expected
        assert str(tmp_path / name) in done.manifest.source.hashes


def test_an_unzipped_model_has_each_file_hashed(parts, tmp_path):
    done = weightport.convert(parts["folder"], "torch", tmp_path / "out", verify=False)
    assert set(done.manifest.source.hashes) == set(map(str, parts["folder"].iterdir()))


def test_an_architecture_or_a_converted_folder_is_enough_for_a_summary(cli, parts):
    for source in (parts["json"], parts["torch"].parent):
        assert json.loads(cli("summary", source, "--json").stdout)["parameters"] == 159
