"""What each backend's `run.py` offers: inputs in, named tensors out. Arrays are in the model's own layout."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from weightport.errors import WeightportError
from weightport.ir.model import Framework
from weightport.ir.weights import Array

Device = Literal["cpu", "cuda"]
Precision = Literal["float32", "float64"]

# These hide differences in their input, so an output that one of them gave is compared before it as well.
SQUASHES = ("softmax", "log_softmax", "sigmoid")


class DeviceError(WeightportError):
    """The device that was asked for is not there. That says nothing of the model."""


class Tap(NamedTuple):
    """A place to watch. `layer` is as in `Probe`; in Keras, "#3" is the fourth layer with weights.

    `input` is watched only at convolutions and batch norms. `linear` precedes the activation inside a Keras layer.
    """

    layer: str
    part: Literal["output", "input", "linear"]


@dataclass(frozen=True)
class Engine:
    """What really ran a model."""

    framework: str
    version: str
    backend: str | None
    device: str


@dataclass(frozen=True)
class Result:
    """`logits` has, for each output, what its final softmax or sigmoid was given, or None.

    `notes` say how the model was opened. `types` are the floating types that it has when left to itself.
    """

    outputs: list[Array]
    logits: list[Array | None]
    engine: Engine
    notes: tuple[str, ...]
    types: set[str]
    integer_inputs: tuple[int, ...] = ()  # the positions of those that the model casts to integers


@dataclass(frozen=True)
class Step:
    """One pass in training mode. Weights are named as in `Weight.origin`, and frozen ones have no gradient.

    In `weights`, batch norms have updated their statistics, with the biased variance of the batch.
    """

    input_gradients: list[Array]
    gradients: dict[str, Array]
    weights: dict[str, Array]


class Runner(Protocol):
    """Runs one model, and leaves it as it was found."""

    def run(self, inputs: Sequence[Array], precision: Precision, taps: Collection[Tap]) -> Result:
        """Infer."""

    def watched(self) -> dict[Tap, tuple[str, int]]:
        """For each tap that the last run reached, even if it then failed: the layer's name and its number of calls."""

    def tensor(self, tap: Tap, call: int) -> Array:
        """What the last run saw at a tap."""

    def weight(self, name: str) -> Array | None:
        """The weight that is named so in `Weight.origin`, if there is one."""

    def step(self, inputs: Sequence[Array], cotangents: Sequence[Array]) -> Step:
        """Differentiate `sum(outputs * cotangents)` in float64, with dropout off."""


def runner_for(
    live: Any, framework: Framework, device: Device | None = None, notes: Sequence[str] = (), outputs: int | None = None
) -> Runner:
    """`outputs` is how many a PyTorch module should give, where that is known."""
    if framework == "keras":
        from weightport.backends.keras.run import KerasRunner

        return KerasRunner(live, device, notes)
    from weightport.backends.torch.run import TorchRunner

    return TorchRunner(live, device, notes, outputs)


class Recorder:
    """The part of a runner that keeps what a run saw."""

    def __init__(self) -> None:
        self._seen: dict[Tap, tuple[str, list[Array]]] = {}
        self._squashed: list[tuple[Array, Array]] = []

    def forget(self) -> None:
        self._seen, self._squashed = {}, []

    def record(self, tap: Tap, name: str, array: Array) -> None:
        self._seen.setdefault(tap, (name, []))[1].append(array)

    def record_squash(self, before: Array, after: Array) -> None:
        self._squashed.append((before, after))

    def logits(self, output: Array) -> Array | None:
        # Found by value, as a framework may copy or cast a tensor on its way out.
        return next((before for before, after in reversed(self._squashed) if np.array_equal(after, output)), None)

    def watched(self) -> dict[Tap, tuple[str, int]]:
        return {tap: (name, len(arrays)) for tap, (name, arrays) in self._seen.items()}

    def tensor(self, tap: Tap, call: int) -> Array:
        return self._seen[tap][1][call]


def as_written(constant: Any) -> Array:
    """The shortest decimal of a rescaling's constant, in float64. Both frameworks hold those as float32."""
    return np.asarray(constant, np.float32).astype(str).astype(np.float64)


# What follows serves PyTorch itself, and Keras on its PyTorch backend.


def torch_gradients(outputs: Sequence[Any], leaves: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    import torch

    pairs = [(y, c) for y, c in zip(outputs, cotangents, strict=True) if y.requires_grad]  # `x > 0` does not
    if not pairs:
        return list(map(torch.zeros_like, leaves))
    outputs, cotangents = zip(*pairs, strict=True)
    return list(torch.autograd.grad(outputs, leaves, cotangents, allow_unused=True, materialize_grads=True))


def torch_device_of(tensor: Any) -> str:
    import torch

    where = tensor.device
    return f"{where} ({torch.cuda.get_device_name(where)})" if where.type == "cuda" else str(where)


@contextmanager
def torch_without_tf32() -> Iterator[None]:
    """Full float32 in PyTorch's GPU kernels."""
    import torch

    with ExitStack() as restore:
        for kernels in (torch.backends.cudnn.conv, torch.backends.cuda.matmul):
            restore.callback(setattr, kernels, "fp32_precision", kernels.fp32_precision)
            kernels.fp32_precision = "ieee"
        yield
