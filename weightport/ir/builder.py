"""Pipelines and blocks: the part of the builder that is not a layer."""

import functools
import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, overload

from weightport.errors import WeightportError
from weightport.ir import ops
from weightport.ir.graph import Graph
from weightport.ir.tensor import Frame, Tensor, apply, collect, constant

_frame: ContextVar[Frame | None] = ContextVar("frame", default=None)


@dataclass(frozen=True)
class Layer:
    """A function from tensor to tensor. `x | layer` applies it, and `layer | layer` makes a pipeline."""

    steps: tuple[Callable[[Tensor], Tensor], ...] = ()

    def __call__(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor):
            raise WeightportError(f"A layer takes a tensor, got {type(x).__name__}. Start from input([...]).")
        for step in self.steps:
            x = step(x)
        return x

    def __or__(self, other: Callable[[Tensor], Tensor]) -> "Layer":
        return Layer((*self.steps, other))

    def __ror__(self, x: Tensor) -> Tensor:
        return self(x)


def layer(function: Callable[[Tensor], Tensor]) -> Layer:
    """Let a plain function of a tensor stand in a pipeline."""
    return Layer((function,))


def node(op: ops.Op, *inputs: Tensor | float, name: str | None = None) -> Tensor:
    """Apply any op inside the current block. Numbers become constants."""
    frame = _frame.get()
    return apply(
        op, *(x if isinstance(x, Tensor) else constant(x, frame=frame) for x in inputs), name=name, frame=frame
    )


def _within(name: str, kind: str, function: Callable[[], Any]) -> Any:
    token = _frame.set(Frame(name, kind, _frame.get()))
    try:
        return function()
    finally:
        _frame.reset(token)


def sequence(*layers: Layer, name: str) -> Layer:
    """Layers under one name, as in `nn.Sequential`."""
    return layer(lambda x: _within(name, "", lambda: Layer(layers)(x)))


def _steps(step: Callable[[Tensor], Tensor]) -> list[Callable[[Tensor], Tensor]]:
    return [inner for part in step.steps for inner in _steps(part)] if isinstance(step, Layer) else [step]


def numbered(*layers: Layer, name: str) -> Layer:
    """A `sequence` whose layers and blocks are named 0, 1, 2 and so on, as `nn.Sequential` names them."""

    def run(x: Tensor) -> Tensor:
        own = _frame.get()
        for position, step in enumerate(_steps(Layer(layers))):
            x = step(x)
            frames = x.frame.path() if x.frame else []
            next((frame for frame in frames if frame.parent is own), x).name = str(position)
        return x

    return sequence(layer(run), name=name)


class BlockFunction(Protocol):
    @overload
    def __call__(self, x: Tensor, /, *args: Any, **kwargs: Any) -> Tensor: ...
    @overload
    def __call__(self, *args: Any, **kwargs: Any) -> Layer: ...


def block(function: Callable[..., Any]) -> BlockFunction:
    """Make a function a kind of block, which is emitted once, as a class or function. Calls may add `name=`.

    The function either returns a pipeline or takes the tensor `x` first. Called without a tensor, the block is a layer.
    """
    kind = function.__name__
    takes_tensor = next(iter(inspect.signature(function).parameters), None) == "x"

    @functools.wraps(function)
    def call(*args: Any, name: str = kind, **kwargs: Any) -> Any:
        if args and isinstance(args[0], Tensor):
            return _within(name, kind, lambda: function(*args, **kwargs))
        if takes_tensor:
            return layer(lambda x: call(x, *args, name=name, **kwargs))
        return layer(lambda x: _within(name, kind, lambda: function(*args, **kwargs)(x)))

    return call


def network(outputs: Tensor | Sequence[Tensor], name: str = "network") -> Graph:
    """The graph that computes these tensors. Its inputs are in the order in which they were made."""
    return collect(name, [outputs] if isinstance(outputs, Tensor) else outputs).graph
