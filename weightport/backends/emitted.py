"""What an emitter makes of a model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from weightport.ir.graph import Probe
from weightport.ir.shapes import Ints
from weightport.ir.weights import Array, Weight

_SLAB = 2**18  # values: small enough to stay in the cache while they are transposed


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


def slabs(weight: Weight) -> Iterator[Array]:
    """A weight's rows, contiguous and a few at a time, so that a transposed one is never copied whole."""
    array = weight.array()
    assert array.shape == weight.shape, f"{weight.origin} has the shape {array.shape}, not {weight.shape}"
    if array.flags.c_contiguous:
        yield array
        return
    rows = max(_SLAB * len(array) // array.size, 16)
    for start in range(0, len(array), rows):
        yield np.ascontiguousarray(array[start : start + rows])
