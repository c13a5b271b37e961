"""Read Keras files, with no framework, and live Keras models."""

from collections.abc import Sequence
from typing import Any

from weightport.backends.keras.read.files import sniff
from weightport.backends.keras.read.positional import read_weights, weight_shapes
from weightport.backends.keras.read.saved import read_file
from weightport.ir.model import Model
from weightport.ir.shapes import Ints

__all__ = ["read_file", "read_live", "read_weights", "sniff", "weight_shapes"]


def read_live(model: Any, input_shapes: Sequence[Ints] = ()) -> Model:
    """A model in memory."""
    from weightport.backends.keras.read import live  # a conversion from a file need not load this

    return live.read_live(model, input_shapes)
