"""An output folder that appears whole or not at all.

It is written in a hidden workspace beside its place and then renamed. An earlier output is swapped out in one
system call where the file system can, and the user's own files in it are linked into the new folder first.
"""

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from weightport.errors import WeightportError
from weightport.manifest import written_files

_WORKSPACE = ".weightport-partial-"


def check_target(out: Path, force: bool, sources: Sequence[Path] = ()) -> tuple[str, ...]:
    """Refuse a place that must not be written. Returns the files of an earlier output there, which may go."""
    if not os.path.lexists(out):
        return ()
    if not out.is_dir():
        raise WeightportError(f"{out} exists and is not a folder. Choose another place with -o.")
    if Path.cwd().is_relative_to(out):
        raise WeightportError(f"{out} is or holds the working directory. Choose a new folder with -o.")
    for source in sources:
        # A link in the folder is as much the source as the file that it points to.
        if any(path.is_relative_to(out) for path in (source.resolve(), source.parent.resolve())):
            raise WeightportError(f"{out} holds the source {source.name}, so it is not replaced. Choose another -o.")
    if not force:
        raise WeightportError(f"{out} already exists. Replace it with --force, or choose another place with -o.")
    if not any(out.iterdir()):
        return ()
    try:
        return written_files(out)
    except WeightportError:
        raise WeightportError(
            f"{out} has no valid weightport.json, and --force replaces only a folder that weightport wrote. "
            "Choose another place with -o, or remove the folder yourself."
        ) from None


@contextmanager
def writing(out: Path, option: str = "-o") -> Iterator[None]:
    """Report a refusal by the file system as bad input."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space, or choose" if full else "Choose"
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise WeightportError(f"Cannot write {out}: {reason}. {remedy} another place with {option}.") from None


def write_file(out: Path, text: str, option: str = "-o") -> None:
    """A single file, which likewise appears whole or not at all."""
    with writing(out, option):
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".weightport-file-", dir=out.parent) as workspace:
            Path(workspace, "new").write_text(text, encoding="utf-8", errors="backslashreplace")
            Path(workspace, "new").replace(out)


def check_space(folder: Path, size: int, out: Path) -> None:
    usage = shutil.disk_usage(folder)
    if usage.total and usage.free < size:  # some network file systems report no size at all
        raise WeightportError(
            f"Cannot write {out}: the weights take {size / 1e6:,.0f} MB and its disk has {usage.free / 1e6:,.0f} MB "
            "free. Free some space, or choose another place with -o."
        )


@contextmanager
def staged(out: Path, force: bool, sources: Sequence[Path] = ()) -> Iterator[Path]:
    """An empty folder to fill, which becomes `out` if the block ends without an error. `out` is a resolved path."""
    workspace = None
    try:
        with writing(out):
            home = next(parent for parent in out.parents if parent.exists()) if out.parents else out
            _clear_abandoned(home)
            check_target(out, force, sources)
            workspace = home / f"{_WORKSPACE}{os.urandom(6).hex()}"  # known before it exists, in case of an interrupt
            workspace.mkdir(0o700)
        with _locked(workspace):
            with writing(out):
                (workspace / "new").mkdir()
            yield workspace / "new"
            with writing(out):
                # Minutes may have passed, and another run may have finished first.
                _publish(workspace, out, check_target(out, force, sources))
    finally:
        try:
            _clear(workspace)
        except KeyboardInterrupt:
            _clear(workspace)
            raise


def _publish(workspace: Path, out: Path, replaced: tuple[str, ...]) -> None:
    new = workspace / "new"
    shutil.rmtree(new / "__pycache__", ignore_errors=True)
    if not out.exists():
        out.parent.mkdir(parents=True, exist_ok=True)
        new.rename(out)
        return
    _carry_over(out, new, replaced)
    if not _exchange(new, out):
        # Between these two renames the earlier output lies in the workspace, from where `_clear` puts it back.
        (workspace / "old").mkdir()
        out.rename(workspace / "old" / out.name)
        new.rename(out)


def _carry_over(out: Path, new: Path, replaced: tuple[str, ...]) -> None:
    """Give the new folder everything in the old one that weightport did not write."""
    for entry in new.iterdir():
        if entry.name not in replaced and os.path.lexists(out / entry.name):
            raise WeightportError(f"{out / entry.name} is not weightport's, and would be overwritten. Move it away.")

    def left_behind(folder: str, names: list[str]) -> list[str]:
        if Path(folder) == out / "__pycache__":  # Python would trust these for a new model.py of equal size and age
            return [name for name in names if name.startswith("model.") and name.endswith(".pyc")]
        return [name for name in names if Path(folder) == out and name in replaced]

    def link(source: str, target: str) -> None:
        try:
            os.link(source, target)
        except OSError:  # FAT and many network file systems have no hard links
            shutil.copy2(source, target)

    shutil.copytree(out, new, symlinks=True, ignore=left_behind, copy_function=link, dirs_exist_ok=True)


def _exchange(a: Path, b: Path) -> bool:
    """Swap two folders atomically, if the system can. Python has no call for that."""
    if sys.platform == "win32":
        return False
    import ctypes

    libc, swap, here = ctypes.CDLL(None), 2, -100  # RENAME_EXCHANGE and AT_FDCWD
    return hasattr(libc, "renameat2") and libc.renameat2(here, os.fsencode(a), here, os.fsencode(b), swap) == 0


@contextmanager
def _locked(workspace: Path) -> Iterator[bool]:
    """Whether this process now holds the workspace. The system drops the lock when its holder dies, however it dies."""
    if sys.platform == "win32":
        yield False
        return
    import fcntl

    descriptor, held = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW), False
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held = True
        yield held
    finally:
        os.close(descriptor)


def _clear(workspace: Path | None) -> None:
    if workspace is None:
        return
    for earlier in workspace.glob("old/*"):
        if not os.path.lexists(workspace.parent / earlier.name):
            earlier.rename(workspace.parent / earlier.name)
    for folder, _, _ in os.walk(workspace):  # a read-only folder cannot be emptied
        with suppress(OSError):
            os.chmod(folder, 0o700)
    shutil.rmtree(workspace, ignore_errors=True)


def _clear_abandoned(home: Path) -> None:
    """Remove what killed runs left. An empty workspace may belong to a run that is about to lock it."""
    for workspace in home.glob(f"{_WORKSPACE}*"):
        with suppress(OSError):
            if any(workspace.iterdir()):
                with _locked(workspace) as held:
                    if held:
                        _clear(workspace)
