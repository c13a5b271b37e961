"""A published checkpoint as a local file: from the framework's cache, a mirror, or its own address."""

import hashlib
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from weightport import progress
from weightport.checkpoints import hub
from weightport.checkpoints.published import Checkpoint, Mirror
from weightport.errors import WeightportError

_TIMEOUTS = (4, 30)  # seconds to connect, and to wait for more data


def _digest(path: Path, algorithm: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()


def is_copy(path: Path, checkpoint: Checkpoint) -> bool:
    return path.is_file() and _digest(path, checkpoint.algorithm).startswith(checkpoint.digest)


class _Bar(ExitStack):
    """Our progress bar, behind the part of tqdm's interface that pooch uses."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.text, self.total = text, 0
        self.advance: Callable[[int], None] | None = None

    def update(self, size: int) -> None:
        self.advance = self.advance or self.enter_context(progress.bar(self.text, self.total or None))
        self.advance(size)

    def reset(self) -> None:
        pass


def _download(checkpoint: Checkpoint) -> None:
    """The file gets its name only when it is whole and right, so runs at once cannot see each other's halves."""
    import pooch

    path = checkpoint.path
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_name(f".{path.name}.{os.urandom(6).hex()}.part")
    try:
        with _Bar(f"Downloading {path.name}") as bar:
            pooch.HTTPDownloader(bar, chunk_size=2**20, timeout=_TIMEOUTS)(checkpoint.url, part, None)
        if not is_copy(part, checkpoint):
            raise OSError(f"what arrived does not have the published {checkpoint.algorithm.upper()} hash")
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)


def _mirrored(mirror: Mirror) -> Path | None:
    with suppress(WeightportError):
        path = hub.cached(mirror.repository, hub.SAFETENSORS) or hub.fetch(mirror.repository, hub.SAFETENSORS)
        if path and _digest(path, "sha256") == mirror.sha256:
            return path
    return None


def fetch(checkpoint: Checkpoint) -> tuple[Path, dict[str, str]]:
    """The file, and its SHA-256 by path where that is known already."""
    path, mirror = checkpoint.path, checkpoint.mirror
    try:
        if is_copy(path, checkpoint):
            return path, {}
        if mirror and (copy := _mirrored(mirror)):
            return copy, {str(copy): mirror.sha256}
        _download(checkpoint)
    except OSError as error:  # those of `requests` among them
        lines = [f"Could not download {checkpoint.url}: {hub.reason(error)}."]
        if mirror:
            lines.append(f"Its mirror hf:{mirror.repository} did not have the same file to give either.")
        if os.path.isfile(path):
            lines.append("The file in the cache was not used, as it does not have the published hash.")
        lines.append(f"Fetch it elsewhere and put it at {path}, or use `--weights FILE` or `--weights random`.")
        raise WeightportError("\n".join(lines)) from None
    return path, {}
