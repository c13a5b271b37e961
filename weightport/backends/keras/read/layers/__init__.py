"""The readers of Keras' built-in layers and of `keras.ops`, one module for each family."""

import re
from typing import Any, Literal

from weightport.backends.keras.read.arguments import bind
from weightport.backends.keras.read.call import LAYERS, OPERATIONS, Reader
from weightport.backends.keras.read.layers import (
    activation,
    arithmetic,
    attention,
    convolution,
    dense,
    images,
    indexing,
    normalisation,
    pooling,
    preprocessing,
    shaping,
    training,
)
from weightport.backends.keras.read.network import Refusal
from weightport.ir.shapes import Shape

__all__ = ["FAMILIES", "LAYERS", "OPERATIONS", "RECORD_DEFAULT_MODE", "declared_input", "reader"]

FAMILIES = (
    convolution,
    dense,
    attention,
    pooling,
    normalisation,
    activation,
    arithmetic,
    shaping,
    indexing,
    preprocessing,
    images,
    training,
)

# Early Keras 3 saved these layers' default `training` as if the user had passed it, and overrode it on every call.
RECORD_DEFAULT_MODE: dict[Reader, bool] = {
    training.dropout: False,
    training.spatial_dropout: False,
    training.noise: False,
    training.augmentation: True,
    preprocessing.random_crop: True,
}


def reader(kind: str, is_op: bool) -> Reader:
    if found := (OPERATIONS if is_op else LAYERS).get(kind):
        return found
    if is_op:
        raise Refusal(f"the op {kind!r:.80} is not supported")
    if re.search("LSTM|GRU|RNN|^Bidirectional$", kind):
        raise Refusal("recurrent layers are not supported")
    if kind == "Embedding":
        raise Refusal("an Embedding takes integers, and only float tensors are supported")
    raise Refusal(
        f"the class {kind!r:.80} is not supported. If it is your own, build the model in Python and convert that: "
        "`weightport convert file.py:function --weights FILE`"
    )


def _input_layer(
    call: None,
    batch_shape: Shape | None = None,
    batch_input_shape: Shape | None = None,
    dtype: Literal["float32", "float16", "bfloat16", "float64", "uint8", None] = None,
    input_dtype: Literal["float32", "float16", "float64", "uint8", None] = None,
    sparse: Literal[False, None] = None,
    ragged: Literal[False, None] = None,
    optional: Literal[False] = False,
) -> tuple[Shape | None, str]:
    return batch_shape or batch_input_shape, dtype or input_dtype or "float32"


def declared_input(config: dict[str, Any]) -> tuple[Shape | None, str]:
    """An InputLayer's shape, batch included, and its dtype."""
    return _input_layer(None, **bind(_input_layer, (), config))
