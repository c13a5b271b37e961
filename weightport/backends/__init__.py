"""One package per framework. Neither knows the other."""

import importlib
from typing import TYPE_CHECKING, Any, Protocol, cast

if TYPE_CHECKING:
    from weightport.backends.emitted import Emitted
    from weightport.ir.model import Framework, Model


class Emitter(Protocol):
    """What each backend's `emit` package offers."""

    def emit(self, model: "Model", inference: bool = False) -> "Emitted": ...

    def build(self, model: "Model", inference: bool = False) -> Any: ...


def emitter(framework: "Framework") -> Emitter:
    return cast(Emitter, importlib.import_module(f"{__name__}.{framework}.emit"))
