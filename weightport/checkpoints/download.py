"""A published checkpoint as a local file: from the framework's cache, a mirror, or its own address."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from weightport import progress
from weightport.checkpoints import hub
from weightport.checkpoints.network import CONNECT_SECONDS, reason, within
from weightport.checkpoints.published import Checkpoint, Mirror
from weightport.errors import WeightportError

_ANSWER_SECONDS = 8
_STALL_SECONDS = 30


def _digest(path: Path, algorithm: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()


def is_copy(path: Path, checkpoint: Checkpoint) -> bool:
    return path.is_file() and _digest(path, checkpoint.algorithm).startswith(checkpoint.digest)


def _download(checkpoint: Checkpoint) -> None:
    """The file gets its name only when it is whole and right, so runs at once cannot see each other's halves."""
    import requests

    path = checkpoint.path
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_name(f".{path.name}.{os.urandom(6).hex()}.part")
    try:
        timeouts = (CONNECT_SECONDS, _STALL_SECONDS)
        with within(_ANSWER_SECONDS, lambda: requests.get(checkpoint.url, stream=True, timeout=timeouts)) as answer:
            answer.raise_for_status()
            size = answer.headers.get("Content-Length", "")
            bar = progress.bar(f"Downloading {path.name}", int(size) if size.isdecimal() else None)
            with part.open("wb") as file, bar as advance:
                for block in answer.iter_content(2**20):
                    advance(file.write(block))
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
        lines = [f"Could not download {checkpoint.url}: {reason(error)}."]
        if mirror:
            lines.append(f"Its mirror hf:{mirror.repository} did not have the same file to give either.")
        if os.path.isfile(path):
            lines.append("The file in the cache was not used, as it does not have the published hash.")
        lines.append(f"Fetch it elsewhere and put it at {path}, or use `--weights FILE` or `--weights random`.")
        raise WeightportError("\n".join(lines)) from None
    return path, {}
