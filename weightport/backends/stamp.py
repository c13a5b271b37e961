"""Notice that a file has changed under weights that are read from it on demand."""

from contextlib import suppress
from pathlib import Path

from weightport.errors import WeightportError

Stamp = tuple[int, int]  # the size, and the time of the last change


def stamp_of(path: Path) -> Stamp:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def check_unchanged(path: Path, stamp: Stamp, shown: object) -> None:
    with suppress(FileNotFoundError):
        if stamp_of(path) == stamp:
            return
    raise WeightportError(f"{shown} has changed or gone since it was read. Load it again.")
