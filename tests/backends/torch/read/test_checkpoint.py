"""Checkpoints as people save them, and files that only look like one."""

import argparse
import enum
import os
import shutil
import subprocess
import sys
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from weightport.backends.torch.read import read_checkpoint, sniff
from weightport.errors import WeightportError

STATE = {"conv.weight": torch.arange(24.0).reshape(2, 3, 2, 2) / 4, "conv.bias": torch.tensor([0.5, -1.0])}
formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


class AttributeDict(dict):
    pass


class Stage(enum.Enum):
    FIT = 1


class Calls:
    """Unpickling this calls a function."""

    def __init__(self, function, *arguments):
        self.call = (function, arguments)

    def __reduce__(self):
        return self.call


def saved(tmp_path, content, zipped=True, name="weights.pt", **options):
    torch.save(content, tmp_path / name, _use_new_zipfile_serialization=zipped, **options)
    return tmp_path / name


def assert_reads(path):
    assert sniff(path)
    found = read_checkpoint(path)
    assert set(found) == set(STATE)
    for key, weight in found.items():
        assert weight.array().dtype == np.float32
        np.testing.assert_array_equal(weight.array(), STATE[key].numpy())


@formats
@pytest.mark.parametrize(
    "content",
    [
        STATE,
        {key: nn.Parameter(value) for key, value in STATE.items()},
        {**STATE, "epoch": 3},
        {"state_dict": STATE, "best": torch.tensor(0.9), "state_dict_ema": {"other.weight": torch.ones(1)}},
        {"model_state_dict": STATE, "optimizer_state_dict": {"state": {0: {"step": torch.ones(1)}}}},
        {"model": {"state_dict": STATE}},
        {"generator": STATE, "loss": torch.tensor(0.1), "optim": {"step": torch.ones(1)}},
    ],
)
def test_wrappers(tmp_path, content, zipped):
    assert_reads(saved(tmp_path, content, zipped))


@formats
def test_hyper_parameters_of_any_class_are_passed_over(tmp_path, zipped):
    settings = AttributeDict(rate=np.float64(0.1), mean=np.ones(3), root=Path("data"), act=torch.nn.functional.relu)
    settings |= {"loss": nn.MSELoss()} if zipped else {}
    extras = {"args": argparse.Namespace(a=1), "callbacks": {Stage.FIT: defaultdict(list, a=[1]), Calls: range(3)}}
    allowed = torch.serialization.get_safe_globals()
    assert_reads(saved(tmp_path, {"hyper_parameters": settings, "state_dict": STATE, **extras}, zipped, "last.ckpt"))
    assert set(torch.serialization.get_safe_globals()) == set(allowed)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_precisions(tmp_path, dtype):
    state = {key: value.to(dtype) for key, value in STATE.items()}
    assert_reads(saved(tmp_path, state))
    save_file(state, tmp_path / "weights.safetensors")
    assert_reads(tmp_path / "weights.safetensors")


def test_safetensors_need_no_torch(tmp_path):
    save_file({key: value.bfloat16() for key, value in STATE.items()}, tmp_path / "half")
    code = (
        "import sys; from weightport.backends.torch.read import read_checkpoint;"
        "print(read_checkpoint(sys.argv[1])['conv.bias'].array().tolist(), 'torch' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", code, tmp_path / "half"], capture_output=True, text=True, check=True)
    assert result.stdout == "[0.5, -1.0] False\n"


@formats
def test_saved_on_a_gpu(tmp_path, monkeypatch, zipped):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda _: "cuda:3")
    path = saved(tmp_path, STATE, zipped)
    assert b"cuda:3" in path.read_bytes()
    assert_reads(path)


def test_the_content_counts_and_not_the_name(tmp_path):
    assert_reads(saved(tmp_path, STATE, name="poids é.safetensors"))
    save_file(STATE, tmp_path / "WEIGHTS.PTH")
    assert_reads(tmp_path / "WEIGHTS.PTH")


def test_an_archive_that_was_compressed(tmp_path):
    with (
        zipfile.ZipFile(saved(tmp_path, STATE)) as old,
        zipfile.ZipFile(tmp_path / "new", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert_reads(tmp_path / "new")


@pytest.mark.parametrize(("entry", "zipped"), [(None, True), ("model", True), (None, False)])
def test_a_whole_model_is_refused_with_lines_that_work(tmp_path, monkeypatch, entry, zipped):
    module = nn.Sequential(nn.Linear(2, 2))
    with pytest.raises(WeightportError, match="pickled whole model") as caught:
        read_checkpoint(saved(tmp_path, {entry: module} if entry else module, zipped))
    monkeypatch.chdir(tmp_path)
    exec("\n".join(line.strip() for line in str(caught.value).splitlines()[1:3]), {"torch": torch})
    assert set(read_checkpoint("weights.pth")) == {"0.weight", "0.bias"}


@pytest.mark.filterwarnings("ignore")
def test_torchscript_is_refused(tmp_path):
    torch.jit.script(nn.Linear(2, 2)).save(tmp_path / "script.pt")
    with pytest.raises(WeightportError, match=r"(?s)TorchScript.*torch\.jit\.load"):
        read_checkpoint(tmp_path / "script.pt")


@formats
def test_no_function_that_a_file_names_is_called(tmp_path, zipped):
    marker = tmp_path / "marker"
    assert_reads(saved(tmp_path, {"state_dict": STATE, "extra": Calls(shutil.copyfile, __file__, str(marker))}, zipped))
    with pytest.raises(WeightportError, match="holds code"):
        read_checkpoint(saved(tmp_path, {"state_dict": STATE, "extra": Calls(os.mkdir, str(marker))}, zipped))
    assert not marker.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"student": STATE, "teacher": STATE}, r"several state dicts, under \['student'\], \['teacher'\]"),
        ({"epoch": 3}, "no state dict"),
        (torch.ones(3), "no state dict"),
        ({"a.weight": torch.eye(2).to_sparse()}, "neither quantised nor sparse"),
    ],
)
def test_content_that_is_no_state_dict(tmp_path, content, message):
    with pytest.raises(WeightportError, match=message):
        read_checkpoint(saved(tmp_path, content))


@pytest.mark.parametrize("kind", ["zip", "legacy", "safetensors"])
def test_damage_is_one_error_that_names_the_file(tmp_path, kind):
    path = saved(tmp_path, STATE, kind == "zip")
    if kind == "safetensors":
        save_file(STATE, path)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for length in range(0, len(whole), 23):
        path.write_bytes(whole[:length])
        with pytest.raises(WeightportError, match=path.name):
            read_checkpoint(path)
    for position in rng.integers(len(whole), size=300):
        path.write_bytes(whole[:position] + rng.bytes(1) + whole[position + 1 :])
        try:
            sniff(path)
            assert all(weight.array().shape == weight.shape for weight in read_checkpoint(path).values())
        except WeightportError as error:
            assert path.name in str(error)


def test_other_files_are_not_checkpoints(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.writestr("config.json", "{}")
    (tmp_path / "page.pth").write_text("<html></html>")
    assert not any(sniff(path) for path in [*tmp_path.iterdir(), tmp_path, tmp_path / "missing"])


@pytest.mark.parametrize("save", [torch.save, save_file])
def test_a_file_that_is_saved_again_does_not_pass_for_the_one_that_was_read(tmp_path, save):
    path, later = tmp_path / "best", tmp_path / "later"
    save(STATE, path)
    os.utime(path, (0, 0))
    found = read_checkpoint(path)
    save({key: tensor + 1 for key, tensor in STATE.items()}, later)
    shutil.copyfile(later, path)
    with pytest.raises(WeightportError, match="has changed or gone"):
        found["conv.bias"].array()
