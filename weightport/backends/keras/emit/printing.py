"""The text of a Keras `model.py`."""

import re

from weightport.backends.source.grouping import group
from weightport.backends.source.module import GLOBALS, signature
from weightport.backends.source.printing import INDENT
from weightport.backends.source.syntax import Routine
from weightport.backends.source.variables import function_body

RESERVED = {*GLOBALS, "keras", "layers", "ops", "name", "TemporaryDirectory", "ZipFile", "is_zipfile", "resize_corners"}

# Under the other setting the layers would still build where sizes happen to agree, and compute something else.
_BUILD = '''
def build():
    """The network, with untrained weights."""
    assert keras.config.image_data_format() == "channels_last", "needs the channels_last format"'''

_RESIZE_CORNERS = '''
def resize_corners(x, size):
    """A linear resize that aligns the corner pixels, as Keras' own cannot."""
    for axis, new in enumerate(size, 1):
        if new != x.shape[axis]:
            places = np.linspace(0, x.shape[axis] - 1, new)
            low = ops.take(x, np.floor(places).astype("int32"), axis=axis)
            high = ops.take(x, np.ceil(places).astype("int32"), axis=axis)
            share = (places % 1).reshape(new, *[1] * (x.ndim - axis - 1))
            x = low + (high - low) * share.astype("float32")
    return x
'''

_LOADING = '''
def load(weights=WEIGHTS):
    """The network with its trained weights."""
    model = build()
    with TemporaryDirectory() as folder:
        if is_zipfile(weights):  # Keras reads them many times faster outside their archive
            with ZipFile(weights) as archive:
                weights = archive.extract("model.weights.h5", folder)
        model.load_weights(weights)
    return model
'''


def module_parts(root: Routine) -> tuple[list[str], list[str]]:
    """The imports and the definitions."""
    *blocks, whole = group(root, RESERVED, "_")
    taken = RESERVED | {block.name for block in blocks}
    parts = []
    for block in blocks:
        inputs, body = function_body(block.routine, taken | {p.hint for p in block.parameters}, INDENT)
        parts.append("\n".join([*signature(block.name, inputs, block.parameters, "* name", ""), *body]))
    _, body = function_body(whole.routine, taken, INDENT)
    parts.append("\n".join([_BUILD, *body]))
    if any("resize_corners(" in part for part in parts):
        parts.insert(0, _RESIZE_CORNERS)
    used = set(re.findall(r"(?<![\w.])(layers|ops|np)\.", "\n".join(parts)))
    imports = ["from tempfile import TemporaryDirectory", "from zipfile import ZipFile, is_zipfile", "import keras"]
    imports += ["import numpy as np"] * ("np" in used)
    if modules := sorted(used - {"np"}):
        imports.append(f"from keras import {', '.join(modules)}")
    return imports, [*parts, _LOADING]
