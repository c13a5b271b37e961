"""What an emitter makes of a model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from weightport.ir.graph import Probe
from weightport.ir.shapes import Ints
from weightport.ir.weights import Array, Weight

_ROWS = 80  # a few cache lines of each column
_TILE = 2**14  # values: few enough to stay in the cache while they are transposed


@dataclass(frozen=True)
class Emitted:
    """A model in a framework's terms. Nothing has been read or written yet.

    `source` is `model.py`. It has `build()`, `load()` and, if the model has preprocessing, `preprocess(image)`.
    `weights` are in the framework's layout, under the names that `Weight.origin` describes.
    `probes` say where the built model holds a node's result. The layouts transpose the IR's tensors to the model's.
    """

    source: str
    weights_file: str
    weights: dict[str, Weight]
    write_weights: Callable[[Path], None]
    probes: dict[str, Probe]
    input_layouts: tuple[Ints, ...]
    output_layouts: tuple[Ints, ...]
    notes: tuple[str, ...] = ()

    def write(self, folder: Path) -> None:
        (folder / "model.py").write_text(self.source, encoding="utf-8")
        self.write_weights(folder / self.weights_file)


def slabs(weight: Weight) -> Iterator[memoryview]:
    """A weight's bytes in C order, a few rows at a time, so that a large transposed one is not copied whole."""
    array = weight.array()
    assert array.shape == weight.shape, f"{weight.origin} has the shape {array.shape}, not {weight.shape}"
    if array.flags.c_contiguous or array.size <= _TILE:
        yield array.ravel().data.cast("B")
        return
    array = array.squeeze()
    rows = max(_TILE * len(array) // array.size, _ROWS)
    for start in range(0, len(array), rows):
        yield _contiguous(array[start : start + rows]).data.cast("B")


def _contiguous(array: Array) -> Array:
    """`np.ascontiguousarray`, which takes up to seven times as long where it misses the cache for each value."""
    result, axis = np.empty(array.shape, array.dtype), int(np.argmax((0, *array.shape[1:])))
    source, target = array.swapaxes(0, axis), result.swapaxes(0, axis)
    step = max(_TILE * len(source) // source.size, 16)
    for start in range(0, len(source), step):
        target[start : start + step] = source[start : start + step].copy("K")
    return result
