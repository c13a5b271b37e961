"""A graph with its weights, and what travels with them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from weightport.ir.graph import Graph
from weightport.ir.shapes import Ints, identity
from weightport.ir.weights import Arrays, Weight

Framework = Literal["keras", "torch"]


@dataclass(frozen=True)
class Preprocessing:
    """How an RGB image in 0..255 becomes a model's input: `(pixels / divisor - mean) / std`.

    With `short_side` the image is resized to that and its centre cropped to `size`; without, it is squeezed to `size`.
    `mean` and `std` are in the model's channel order.
    """

    size: Ints
    short_side: int | None
    interpolation: Literal["nearest", "bilinear", "bicubic"]
    channels: Literal["RGB", "BGR", "L"]
    divisor: float
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class Source:
    """Where a model came from: enough to read it again, and for its own framework to open it without our readers."""

    kind: Literal["zoo", "spec", "file", "callable", "live"]
    location: str = ""  # a zoo name, an absolute path, or a callable as `module:name` or `/path/file.py:name`
    framework: Framework | None = None
    weights: str | None = None  # as the user asked: `imagenet`, `random`, `hf:OWNER/NAME` or an absolute path
    weights_file: str | None = None  # the local file that this came to
    settings: dict[str, Any] = field(default_factory=dict)
    input_shapes: tuple[Ints, ...] = ()  # as the user gave them
    stock: str | None = None  # the framework's own class for a spec: `torchvision.models:vgg16`
    stock_arguments: dict[str, Any] = field(default_factory=dict)
    keras_version: str | None = None  # of the Keras that wrote the file
    hashes: dict[str, str] = field(default_factory=dict)  # SHA-256 by absolute path


@dataclass(frozen=True)
class Model:
    """`stored` has a weight for each of `graph.weight_shapes`, or is empty where only the structure was read.

    `input_layouts` and `output_layouts` transpose the source's tensors to the IR's layout; none means no change.
    `notes` tell the user what was passed over knowingly. `live` is the source itself, where it is in memory.
    """

    graph: Graph
    stored: Mapping[str, Weight] = field(default_factory=dict, repr=False)
    input_layouts: tuple[Ints, ...] = ()
    output_layouts: tuple[Ints, ...] = ()
    source: Source = field(default_factory=lambda: Source("live"))
    preprocessing: Preprocessing | None = None
    labels: tuple[str, ...] = field(default=(), repr=False)
    licence: str | None = None
    notes: tuple[str, ...] = ()
    live: Any = field(default=None, repr=False, compare=False)

    @property
    def weights(self) -> Arrays:
        return Arrays(self.stored)

    @property
    def layouts(self) -> tuple[tuple[Ints, ...], tuple[Ints, ...]]:
        """`input_layouts` and `output_layouts`, written out where the model has none."""
        inputs, outputs = (
            given or tuple(identity(len(self.graph[name].shape)) for name in names)
            for names, given in ((self.graph.inputs, self.input_layouts), (self.graph.outputs, self.output_layouts))
        )
        return inputs, outputs

    def blank(self) -> "Model":
        """With zeros whose origins are their own keys, to see where an emitter puts each weight."""
        shapes = self.graph.weight_shapes.items()
        return replace(self, stored={key: Weight(shape, partial(np.zeros, shape), key) for key, shape in shapes})
