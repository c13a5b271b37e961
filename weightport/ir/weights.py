"""Weights that stay in their file until they are needed, so that a conversion holds one at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weightport.ir.shapes import Ints, permute

Array = NDArray[Any]


@dataclass(frozen=True)
class Weight:
    """A tensor of `shape`, which is what `read` returns once `steps` have rearranged it.

    Steps only move values, so they fit the tensor's gradient too. `origin` is the tensor's name in the source: its
    state-dict key, or for Keras "<layer as in Probe>:<position in layer.weights>". A computed weight has none.
    """

    shape: Ints
    read: Callable[[], Array]
    origin: str | None = None
    steps: tuple[Callable[[Array], Array], ...] = ()

    @staticmethod
    def of(array: Array, origin: str | None = None) -> "Weight":
        return Weight(tuple(array.shape), lambda: array, origin)

    def arrange(self, array: Array) -> Array:
        for step in self.steps:
            array = step(array)
        return array

    def unarrange(self, shape: Ints, array: Array) -> Array:
        """The tensor of `shape` that the steps would turn into `array`."""
        restored = np.empty(shape, array.dtype)
        view = self.arrange(restored)
        if np.may_share_memory(view, restored):
            view[...] = array
        else:
            restored.reshape(-1)[self.arrange(np.arange(restored.size).reshape(shape))] = array
        return restored

    def array(self) -> Array:
        """The values as float32, which may be a strided view."""
        return self.arrange(np.asarray(self.read(), dtype=np.float32))

    def then(self, step: Callable[[Array], Array], shape: Ints) -> "Weight":
        return replace(self, shape=shape, steps=(*self.steps, step))

    def transpose(self, permutation: Ints) -> "Weight":
        return self.then(lambda array: array.transpose(permutation), permute(self.shape, permutation))

    def reshape(self, shape: Ints) -> "Weight":
        return self.then(lambda array: array.reshape(shape), shape)


class Arrays(Mapping[str, Array]):
    """Weights by name, each read when it is looked up. Read-only, as an edit would be lost or reach the source."""

    def __init__(self, stored: Mapping[str, Weight]) -> None:
        self._stored = stored

    def __getitem__(self, key: str) -> Array:
        array = self._stored[key].array().view()
        array.flags.writeable = False
        return array

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)
