"""The output folder: whole or absent, and never at the cost of the user's files."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import weightport
from tests.tiny import contents, tiny, weighted
from weightport import WeightportError, folder


def convert(out, to="torch", seed=0, **options):
    return weightport.convert(weighted(tiny(), seed), to, out, verify=False, **options)


@pytest.fixture(params=["one swap", "two renames"])
def swap(request, monkeypatch):
    if request.param == "two renames":
        monkeypatch.setattr(folder, "_exchange", lambda a, b: False)


def test_nothing_shows_until_the_end_not_even_a_parent(tmp_path):
    out = tmp_path / "deep" / "out"
    with folder.staged(out, force=False) as staging:
        (staging / "model.py").touch()
        assert not out.parent.exists()
    assert list(contents(tmp_path)) == ["deep/out/model.py"]
    assert out.stat().st_mode == out.parent.stat().st_mode


@pytest.mark.parametrize("error", [KeyboardInterrupt, WeightportError])
def test_an_error_leaves_everything_as_it_was(tmp_path, error):
    convert(tmp_path / "out")
    before = contents(tmp_path)
    for out in (tmp_path / "out", tmp_path / "deep" / "new"):
        with pytest.raises(error), folder.staged(out, force=True) as staging:
            (staging / "model.py").write_text("half")
            raise error
    assert (contents(tmp_path), os.listdir(tmp_path)) == (before, ["out"])


def test_an_existing_folder_needs_force_even_if_empty(tmp_path):
    with pytest.raises(WeightportError, match="--force"):
        convert(tmp_path)
    assert convert(tmp_path, force=True).folder == tmp_path


def test_force_replaces_our_files_and_keeps_the_users(tmp_path, swap):
    out = convert(tmp_path / "out").folder
    own = {"notes.txt": b"mine", ".git/HEAD": b"ref", "runs/model.py": b"mine", "__pycache__/train.pyc": b"mine"}
    for name, content in {**own, "__pycache__/model.cpython-311.pyc": b"stale"}.items():
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_bytes(content)
    (out / "data").symlink_to("../nowhere")
    (out / "empty").mkdir()
    out.chmod(0o750)

    convert(out, "keras", force=True)
    fresh = contents(convert(tmp_path / "fresh", "keras").folder)
    assert contents(out) == own | fresh | {"weightport.json": fresh["weightport.json"].replace(b"/fresh", b"/out")}
    assert (os.readlink(out / "data"), (out / "empty").is_dir()) == ("../nowhere", True)
    assert out.stat().st_mode & 0o777 == 0o750
    assert sorted(os.listdir(tmp_path)) == ["fresh", "out"]


def test_the_users_files_are_kept_where_there_are_no_hard_links(tmp_path, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EPERM, "no links here")

    out = convert(tmp_path / "out").folder
    (out / "notes.txt").write_text("mine")
    monkeypatch.setattr(os, "link", refuse)
    convert(out, force=True)
    assert (out / "notes.txt").read_text() == "mine"


def test_force_does_not_overwrite_a_users_file_of_one_of_our_names(tmp_path):
    out = convert(tmp_path / "out").folder
    (out / "model.keras").write_text("my fine-tuned model")
    before = contents(tmp_path)
    with pytest.raises(WeightportError, match=r"model\.keras is not weightport's"):
        convert(out, "keras", force=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("manifest", [None, "{}", '{"format": 1, "weights_file": "thesis.tex"}'])
def test_force_refuses_a_folder_that_we_did_not_write(tmp_path, manifest):
    (tmp_path / "model.py").write_text("mine")
    if manifest:
        (tmp_path / "weightport.json").write_text(manifest)
    before = contents(tmp_path)
    with pytest.raises(WeightportError, match="only a folder that weightport wrote"):
        convert(tmp_path, force=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("source", ["out/model.keras", "link.keras", "out/link.keras", "out/../out/model.keras"])
def test_force_refuses_the_folder_that_holds_the_source(tmp_path, tiny_files, source):
    out = convert(tmp_path / "out", "keras").folder
    (tmp_path / "link.keras").symlink_to(out / "model.keras")
    (out / "link.keras").symlink_to(tiny_files["keras"])
    before = contents(tmp_path)
    with pytest.raises(WeightportError, match="holds the source"):
        weightport.convert(tmp_path / source, "torch", out, verify=False, force=True)
    assert contents(tmp_path) == before


def test_force_refuses_a_file_and_the_working_directory(tmp_path, monkeypatch):
    out = convert(tmp_path / "out").folder
    with pytest.raises(WeightportError, match="not a folder"):
        convert(out / "model.py", force=True)
    with pytest.raises(WeightportError, match="Not a directory"):
        convert(out / "model.py" / "below")
    monkeypatch.chdir(out)
    with pytest.raises(WeightportError, match="working directory"):
        convert(".", force=True)


def test_a_link_to_the_folder_stays_a_link(tmp_path):
    (tmp_path / "latest").symlink_to(convert(tmp_path / "out").folder)
    convert(tmp_path / "latest", "keras", force=True)
    assert (tmp_path / "latest").is_symlink() and (tmp_path / "out" / "model.keras").is_file()


def test_of_two_runs_at_once_the_slower_does_not_replace_the_faster(tmp_path):
    out = tmp_path / "out"
    with pytest.raises(WeightportError, match="already exists"), folder.staged(out, force=False) as staging:
        convert(out)
        (staging / "model.py").write_text("slow")  # the faster run has not cleared this workspace away
    assert os.listdir(tmp_path) == ["out"] and (out / "model.py").read_text() != "slow"


KILLED = """
import os, sys, weightport
from tests.tiny import tiny, weighted
from weightport import conversion, folder

out, swap = sys.argv[1:]
if swap == "two renames":
    folder._exchange = lambda a, b: False
model = weighted(tiny(), 1)

def attempt(left):
    def die_on_the_way(event, arguments):
        nonlocal left
        if event.startswith(("open", "os.", "shutil.")) and os.path.dirname(out) in str(arguments):
            left -= 1
            if left < 0:
                os._exit(9)
    sys.addaudithook(die_on_the_way)
    weightport.convert(model, "torch", out, verify=False, force=True)
    os._exit(0)

for line in sys.stdin:
    if not (child := os.fork()):
        attempt(int(line))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the atomic swap is Linux's")
@pytest.mark.parametrize("swap", ["one swap", "two renames"])
def test_a_kill_before_any_file_operation_leaves_the_old_folder_or_the_new(tmp_path, swap):
    out, versions, seen = tmp_path / "home" / "out", [], []
    for seed in (0, 1):
        (convert(out, seed=seed).folder / "notes.txt").write_text("mine")
        versions.append(contents(out.rename(tmp_path / str(seed))))
    command = [sys.executable, "-c", KILLED, str(out), swap]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes) as runs:
        while True:
            shutil.rmtree(out.parent, ignore_errors=True)
            shutil.copytree(tmp_path / "0", out)
            print(len(seen), file=runs.stdin)
            if (status := int(runs.stdout.readline())) != 9:
                break
            assert out.exists() or swap == "two renames"
            convert(out.parent / "other")  # the next run tidies up
            assert not list(out.parent.glob(".*/*"))
            seen.append(versions.index(contents(out)))
    assert status == 0 and seen == sorted(seen) and set(seen) == {0, 1}


@contextmanager
def unprivileged():
    """Permissions do not hold for root."""
    root = os.geteuid() == 0
    if root:
        os.seteuid(65534)
    try:
        yield
    finally:
        if root:
            os.seteuid(0)


def test_a_read_only_folder_is_one_clear_error():
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o555)
        with pytest.raises(WeightportError, match=r"Cannot write .*out: Permission denied.*-o"), unprivileged():  # noqa: SIM117
            with folder.staged(Path(name, "out"), force=False):
                pass
        assert os.listdir(name) == []


def test_a_read_only_folder_of_the_users_is_kept_and_leaves_no_copy():
    with tempfile.TemporaryDirectory() as name:
        out = convert(Path(name, "out")).folder
        (out / "data").mkdir()
        (out / "data" / "notes.txt").write_text("mine")
        (out / "data").chmod(0o555)
        for path in [out.parent, *out.parent.rglob("*")] if os.geteuid() == 0 else ():
            os.chown(path, 65534, -1)
        with unprivileged(), folder.staged(out, force=True):
            pass
        assert contents(out.parent) == {"out/data/notes.txt": b"mine"}
        assert (out / "data").stat().st_mode & 0o777 == 0o555


def test_a_disk_without_room_is_refused_before_writing(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(WeightportError, match="Free some space"):
        convert(tmp_path / "out")
    assert os.listdir(tmp_path) == []
