"""Read a saved model: its config, and the weights that go with it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from weightport.backends.keras.read.binding import fill
from weightport.backends.keras.read.config import guess_version, parse
from weightport.backends.keras.read.files import Saved, open_saved
from weightport.backends.keras.read.walk import read_model
from weightport.errors import WeightportError
from weightport.ir.model import Model, Source
from weightport.ir.shapes import Ints


def read_file(path: Path | str, weights: Path | str | None = None, input_shapes: Sequence[Ints] = ()) -> Model:
    """A `.keras`, a whole-model `.h5` or an architecture `.json`. Without weights, the model is only a structure."""
    saved = open_saved(path)
    if saved.config is None:
        raise WeightportError(
            f"{path} holds weights but no architecture. Give it as --weights, and as the source the model's `.json`, "
            "a network's name or `file.py:function`."
        )
    if weights is not None:
        other = open_saved(weights)
        if other.store is None:
            raise WeightportError(f"{weights} holds an architecture but no weights. Give the weight file as --weights.")
        same_age = other.version and other.version.startswith(f"{guess_version(saved.config)}.")
        version = saved.version or (other.version if same_age else None)
        saved = Saved(saved.config, other.store, version, other.backend or saved.backend)
    model = read_saved(saved, input_shapes)
    given = None if weights is None else str(Path(weights).absolute())
    source = replace(model.source, location=str(Path(path).absolute()), weights=given, weights_file=given)
    return replace(model, source=source)


def read_saved(saved: Saved, input_shapes: Sequence[Ints] = ()) -> Model:
    assert saved.config is not None
    version = saved.version if saved.version and re.match(r"[1-9]\.", saved.version) else guess_version(saved.config)
    theano = None if version[0] == "1" and saved.backend is None else saved.backend == "theano"
    layer = parse(saved.config, int(version[0]))
    model = read_model(layer, version, theano, input_shapes, partial(fill, layer, saved.store) if saved.store else None)
    return replace(model, source=Source("file", "", "keras", input_shapes=tuple(input_shapes), keras_version=version))
