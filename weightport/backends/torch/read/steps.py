"""A forward pass as a flat list of steps."""

from dataclasses import dataclass, field
from typing import Any

from weightport.backends.torch.read.modules import Visit, Watch
from weightport.backends.torch.read.values import Static


@dataclass(eq=False)
class Step:
    """One call of `target`. Tensors among its arguments are earlier steps; `example` has its result's shape and type.

    `visits` are the calls of modules that it is part of, outermost first. It `learns` unless it is under `no_grad`.
    """

    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    example: Any
    visits: tuple[Visit, ...] = ()
    learns: bool = True

    @property
    def name(self) -> str:
        name: str = getattr(self.target, "__name__", str(self.target)).partition(".")[0]
        namespace = getattr(self.target, "namespace", "aten")
        return name if namespace == "aten" else f"{namespace}::{name}"

    @property
    def arguments(self) -> dict[str, Any]:
        """Every argument of an ATen op by name, defaults included."""
        declared = self.target._schema.arguments
        given = dict(zip((argument.name for argument in declared), self.args, strict=False)) | self.kwargs
        return {argument.name: given.get(argument.name, argument.default_value) for argument in declared}


@dataclass
class Trace:
    """A `guided` trace followed the values of real tensors, and holds only if none of those depends on the input."""

    watch: Watch
    guided: bool = False
    inputs: dict[Step, str] = field(default_factory=dict)
    statics: dict[Step, Static] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
