"""HDF5 files as plain data: attributes, and tensors that are read when they are needed."""

import io
import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from weightport.backends.stamp import Stamp, check_unchanged, stamp_of
from weightport.errors import WeightportError
from weightport.ir.weights import Array, Weight
from weightport.limits import MAX_NODES, MAX_TENSOR_VALUES, check_limit

SIGNATURE = b"\x89HDF\r\n\x1a\n"
MAX_COMPRESSION = 1100  # deflate cannot pack tighter, so a larger declared size is not backed by data
_OWN_FILTERS = {1, 2, 3, 32000}  # gzip, shuffle, checksum and lzf; HDF5 would look for a plugin for any other


@dataclass(frozen=True)
class Span:
    """The bytes of one HDF5 file: a whole file, or a member of an archive."""

    shown: str
    path: Path
    start: int
    size: int
    stamp: Stamp

    @staticmethod
    def of(
        path: Path, shown: str = "", start: int = 0, size: int | None = None, keep: IO[bytes] | None = None
    ) -> "Span":
        """`keep` is a temporary copy, which is closed when the span goes."""
        stamp = stamp_of(path)
        span = Span(shown or str(path), path.absolute(), start, stamp[0] if size is None else size, stamp)
        if keep:
            weakref.finalize(span, keep.close)
        return span

    def open(self) -> io.BufferedReader:
        check_unchanged(self.path, self.stamp, self.shown)
        return io.BufferedReader(io.FileIO(self.path))


class _Window(io.RawIOBase):
    """A span as a file of its own. `ZipFile.open` would do, but before Python 3.12 it seeks by reading."""

    def __init__(self, file: io.BufferedReader, span: Span) -> None:
        self._file, self._start, self._end = file, span.start, span.start + span.size
        self._position = file.seek(span.start)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = self._file.seek(offset + (self._start, self._position, self._end)[whence])
        return self._position - self._start

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(memoryview(buffer)[: max(self._end - self._position, 0)])
        self._position += count
        return count


def damaged(shown: str, reason: object) -> WeightportError:
    return WeightportError(f"{shown} is damaged or incomplete: {reason}. Download or save it again.")


@contextmanager
def opened(span: Span) -> Iterator[Any]:
    """The file's root group. Call `tensors` before looking anything up in it."""
    import h5py

    try:
        with span.open() as raw, h5py.File(_Window(raw, span) if span.start else raw, "r") as file:
            yield file
    except (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError) as error:  # HDF5's, by h5py
        raise damaged(span.shown, error) from None


def tensors(file: Any, span: Span) -> dict[str, Weight]:
    """Every dataset by its path. The file is refused if anything in it points elsewhere."""
    from h5py import h5d, h5l, h5o

    links: list[tuple[bytes, int]] = []
    file.id.links.visit(lambda name, info: links.append((name, info.type)), info=True)
    check_limit(f"The number of entries in {span.shown}", len(links), 20 * MAX_NODES)
    found, parents = {}, {name.rpartition(b"/")[0] for name, _ in links}
    for name, kind in links:
        path = name.decode(errors="replace")
        if kind != h5l.TYPE_HARD:
            raise _elsewhere(span, path, "is a link")
        if name not in parents and isinstance(item := h5o.open(file.id, name), h5d.DatasetID):
            found[path] = _tensor(item, path, span)
    return found


def _elsewhere(span: Span, path: str, what: str) -> WeightportError:
    return WeightportError(
        f"{path!r} in {span.shown} {what}, which Keras never writes and weightport does not follow. "
        "If you trust the file, load it in Keras and save it again."
    )


def _tensor(dataset: Any, path: str, span: Span) -> Weight:
    from h5py import h5a, h5d

    settings = dataset.get_create_plist()
    if settings.get_external_count() or settings.get_layout() == h5d.VIRTUAL:
        raise _elsewhere(span, path, "keeps its values in another file")
    if {settings.get_filter(i)[0] for i in range(settings.get_nfilters())} - _OWN_FILTERS:
        raise _elsewhere(span, path, "needs an HDF5 plugin")
    shape, dtype = tuple(dataset.shape or ()), dataset.dtype
    if dtype == "V2" and h5a.exists(dataset, b"dtype"):
        import ml_dtypes

        dtype = np.dtype(ml_dtypes.bfloat16)
    elif dtype.kind not in "fiu":
        return Weight(shape, partial(_not_numbers, span, path))
    count, stored = math.prod(shape), dataset.get_storage_size()
    check_limit(f"The size of {path!r} in {span.shown}", count, MAX_TENSOR_VALUES)
    if count * dtype.itemsize > min(stored, span.size) * MAX_COMPRESSION:
        raise damaged(span.shown, f"{path!r} declares the shape {list(shape)}, but holds {stored:,} bytes")
    offset = dataset.get_offset()
    if offset is None or stored != count * dtype.itemsize:
        return Weight(shape, partial(_read_packed, span, path, dtype))
    if offset + stored > span.size:
        raise damaged(span.shown, f"{path!r} lies beyond its end")
    return Weight(shape, partial(_read_plain, span, offset, dtype, shape))


def _not_numbers(span: Span, path: str) -> Array:
    raise damaged(span.shown, f"{path!r} does not hold numbers")


def _read_plain(span: Span, offset: int, dtype: Any, shape: tuple[int, ...]) -> Array:
    # Going round HDF5 leaves no handle open that would stop Keras from opening or rewriting the file.
    array = np.empty(shape, dtype)
    with span.open() as file:
        file.seek(span.start + offset)
        if file.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
            raise damaged(span.shown, "it ends in the middle of a tensor")
    return array


def _read_packed(span: Span, path: str, dtype: Any) -> Array:
    with opened(span) as file:
        array = np.asarray(file[path][()])
    return array.view(dtype) if array.dtype.kind == "V" else array


def texts(file: Any, path: str, key: str) -> list[str] | None:
    """The strings in an attribute, if there is one. `file[path].attrs` takes three times as long."""
    from h5py import h5a, h5t

    try:
        attribute = h5a.open(file.id, key.encode(), obj_name=path.encode() or b"/")
    except KeyError:
        return None
    if attribute.shape is None or 0 in attribute.shape:
        return []
    if attribute.get_type().get_class() != h5t.STRING:  # HDF5 can crash on reading one whose type is damaged
        raise ValueError(f"its attribute {key!r} does not hold text")
    values = np.empty(attribute.shape, attribute.dtype)
    attribute.read(values)
    return [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in values.ravel()]


def text(file: Any, path: str, key: str) -> str | None:
    return next(iter(texts(file, path, key) or ()), None)
