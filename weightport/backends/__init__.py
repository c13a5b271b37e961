"""One package per framework. Neither knows the other."""

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

if TYPE_CHECKING:
    from weightport.backends.emitted import Emitted
    from weightport.ir.model import Framework, Model
    from weightport.ir.shapes import Ints


class Emitter(Protocol):
    """What each backend's `emit` package offers."""

    def emit(self, model: "Model", inference: bool = False) -> "Emitted": ...

    def build(self, model: "Model", inference: bool = False) -> Any: ...


def emitter(framework: "Framework") -> Emitter:
    return cast(Emitter, importlib.import_module(f"{__name__}.{framework}.emit"))


def read_live(live: Any, framework: "Framework", input_shapes: Sequence["Ints"]) -> "Model":
    """A model in memory, read by its framework's reader. The shapes are in its own layout, without the batch."""
    return cast("Model", importlib.import_module(f"{__name__}.{framework}.read").read_live(live, input_shapes))
