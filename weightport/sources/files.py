"""Files as sources: what they are by their content, and what they hash to."""

import hashlib
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Thread

from weightport.errors import WeightportError
from weightport.ir.model import Source
from weightport.sources.callables import file_of, is_location

_BLOCK = 2**22


def existing(path: str | Path) -> Path:
    """The absolute path of a model or weights file, or a refusal of what downloads and clones leave in its place."""
    file = Path(os.path.expanduser(path)).absolute()  # `Path.expanduser` fails on a name such as ~old.h5
    try:
        mode = file.stat().st_mode
        if stat.S_ISDIR(mode):
            return file
        if not stat.S_ISREG(mode):
            raise WeightportError(f"{path} is not a regular file. Save the model to a file, and give that.")
        with file.open("rb") as stream:
            start = stream.read(512)
    except FileNotFoundError:
        raise WeightportError(f"There is no file {path}. Check the path.") from None
    except OSError as error:
        raise WeightportError(f"Cannot read {path}: {error.strerror}.") from None
    if not start:
        raise WeightportError(f"{path} is empty. Save or download it again.")
    if start.startswith(b"version https://git-lfs"):
        raise WeightportError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its clone.")
    if start.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
        raise WeightportError(f"{path} is an HTML or XML page, not a model. Download it again from its raw address.")
    return file


def files_of(source: Source) -> list[Path]:
    """The files and folders that a model was read from."""
    found = [file_of(source.location) if is_location(source.location) else source.location, source.weights_file]
    return [Path(path) for path in dict.fromkeys(found) if path and Path(path).is_absolute()]


def sha256(path: Path) -> str:
    # `hashlib.file_digest` takes the interpreter's lock back after each 256 KB, and so starves beside a busy thread.
    digest, block = hashlib.sha256(), memoryview(bytearray(_BLOCK))
    with path.open("rb", buffering=0) as stream:
        while size := stream.readinto(block):
            digest.update(block[:size])
    return digest.hexdigest()


def start_hashing(source: Source) -> Callable[[], dict[str, str]]:
    """Hash a source's files beside other work. The function returned waits for the hashes."""
    paths = [file for path in files_of(source) for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
    hashes = dict(source.hashes)

    def fill() -> dict[str, str]:
        hashes.update({str(path): sha256(path) for path in paths if path.is_file() and str(path) not in hashes})
        return hashes

    def quietly() -> None:
        with suppress(OSError):  # `finish` meets it again, where it can be reported
            fill()

    def finish() -> dict[str, str]:
        thread.join()
        return fill()

    thread = Thread(target=quietly, daemon=True)
    thread.start()
    return finish
