"""Read Keras files, with no framework, and live Keras models."""

from weightport.backends.keras.read.files import sniff
from weightport.backends.keras.read.live import read_live
from weightport.backends.keras.read.positional import read_weights, weight_shapes
from weightport.backends.keras.read.saved import read_file
from weightport.backends.keras.read.supported import supported_table

__all__ = ["read_file", "read_live", "read_weights", "sniff", "supported_table", "weight_shapes"]
