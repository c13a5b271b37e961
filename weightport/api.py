"""Models in memory: `load` one, build it in either framework, and `verify` the result."""

import os
from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from weightport.backends import emitter
from weightport.errors import WeightportError
from weightport.ir import model as ir
from weightport.ir.model import Framework
from weightport.ir.shapes import channels_first, permute
from weightport.sources import InputShape, load_source, shapes_of
from weightport.sources.callables import framework_of

if TYPE_CHECKING:
    from weightport.verification import Report


class Model(ir.Model):
    """A network in no framework: its `graph`, and its `weights` by name as NumPy arrays in the graph's layout.

    Weights stay in their file until they are looked up, so the file has to outlive this object.
    """

    def to_torch(self) -> Any:
        """A new `torch.nn.Module` with these weights, in eval mode. It takes channels-first tensors."""
        return emitter("torch").build(self)

    def to_keras(self) -> Any:
        """A new `keras.Model` with these weights. It takes channels-last tensors."""
        return emitter("keras").build(self)

    def __repr__(self) -> str:
        return f"<Model of {self.graph!r}>"


def load(
    source: Any,
    *,
    framework: Framework | None = None,
    weights: str | os.PathLike[str] | None = None,
    input_shape: InputShape | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Model:
    """Read anything that the command takes as SOURCE, a live Keras model or `nn.Module`, a graph, or a function.

    The keywords are `--from`, `--weights`, `--input-shape` (one shape, or a list of them) and `--set`.
    """
    model = load_source(source, framework, weights, settings, shapes_of(input_shape))
    return Model(**{field.name: getattr(model, field.name) for field in fields(model)})


def verify(
    source: Any,
    converted: Any = None,
    inputs: Any = None,
    *,
    float64: bool = False,
    gradients: bool = False,
    **options: Any,
) -> "Report":
    """Compare a live Keras model or `nn.Module` with its source, layer by layer. The report is true if it passed.

    `source` and `options` are as for `load`. `inputs` is a batch in the source's layout, or a list with one for each
    input. Given a converted folder alone, this does what `weightport verify` does; `options` may then be `device`
    and `images`.
    """
    from weightport.verification import verify_folder, verify_live

    known = ("device", "images") if converted is None else ("framework", "weights", "input_shape", "settings")
    if unknown := [key for key in options if key not in known]:
        raise WeightportError(f"verify has no option {unknown[0]!r} for these arguments. It has {', '.join(known)}.")
    if converted is None:
        if not isinstance(source, str | os.PathLike) or inputs is not None:
            raise WeightportError("verify takes a source and its converted model, or a converted folder alone.")
        return verify_folder(os.fspath(source), float64=float64, gradients=gradients, **options)
    if framework_of(source) == "torch" and options.get("input_shape") is None:
        options["input_shape"] = _implied_shapes(converted, inputs)
    return verify_live(load(source, **options), converted, inputs, float64=float64, gradients=gradients)


def _implied_shapes(converted: Any, inputs: Any) -> InputShape | None:
    """A module does not know what it takes, but the caller's inputs do, and so does its Keras counterpart."""
    if inputs is not None:
        import numpy as np

        return [tuple(np.shape(x)[1:]) for x in (inputs if isinstance(inputs, list | tuple) else [inputs])]
    if framework_of(converted) != "keras":
        return None
    shapes = [tuple(x.shape) for x in getattr(converted, "inputs", None) or ()]
    return [permute(shape, channels_first(len(shape)))[1:] for shape in shapes]
