"""What an emitter makes of a model."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from weightport.ir.graph import Probe
from weightport.ir.shapes import Ints
from weightport.ir.weights import Weight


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

    def write(self, folder: Path) -> None:
        (folder / "model.py").write_text(self.source, encoding="utf-8")
        self.write_weights(folder / self.weights_file)
