"""What the two models are shown. Batches are in the IR's layout.

`cat.jpg` is a crop of "Chelsea the cat" by Stefan van der Walt, who released it under CC0 through scikit-image.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from weightport.backends.source.preprocess import preprocessor
from weightport.errors import ShapeError, WeightportError
from weightport.ir.graph import Graph, infer
from weightport.ir.model import Preprocessing
from weightport.ir.shapes import Ints, Shape, known
from weightport.ir.weights import Array
from weightport.tasks.images import find_images, open_image, takes_raw_pixels

if TYPE_CHECKING:
    from PIL.Image import Image

PHOTOGRAPH = Path(__file__).with_name("cat.jpg")
_FREE_SIZES = (64, 96, 128, 224, 256, 320, 384, 512, 1024, 4096)
_GROWTH = (7, 2, 4, 8, 16, 32, 64, 128)  # an odd step is best, as `same` padding depends on the parity of a size
_CHANNELS = {1: "L", 3: "RGB"}
_IMAGES_IN_A_BATCH = 8


@dataclass(frozen=True)
class Batch:
    """One array for each input."""

    description: str
    arrays: tuple[Array, ...]

    def __str__(self) -> str:
        return f"{self.description}, {' and '.join('×'.join(map(str, array.shape)) for array in self.arrays)}"

    def in_integers(self, positions: Sequence[int]) -> "Batch":
        arrays = (np.rint(255 * _in_unit_range(x)) if i in positions else x for i, x in enumerate(self.arrays))
        return replace(self, arrays=tuple(arrays))


def _in_unit_range(x: Array) -> Array:
    scaled: Array = (x - x.min()) / (np.ptp(x) or 1)
    return scaled


def _fits(graph: Graph, sizes: Sequence[Ints]) -> bool:
    shapes: dict[str, Shape] = {name: (None, *size) for name, size in zip(graph.inputs, sizes, strict=True)}
    try:
        for node in graph.nodes:
            if node.name not in shapes:
                shapes[node.name] = infer(node.name, node.op, [shapes[name] for name in node.inputs])
    except ShapeError:
        return False
    return True


@dataclass(frozen=True)
class Inputs:
    """Makes batches for a graph. `given` has the sizes of one sample that the user stated, if any."""

    graph: Graph
    preprocessing: Preprocessing | None = None
    given: tuple[Ints, ...] = ()

    def sizes(self) -> list[Ints]:
        shapes = self._declared()
        if not any(None in shape for shape in shapes):
            return [known(shape) for shape in shapes]
        candidates = [list(self.given)] if self.given else []
        if self.preprocessing and len(shapes) == 1 and len(shapes[0]) == 3:
            wanted = (*self.preprocessing.size, len(self.preprocessing.channels))
            candidates.append([tuple(n or size for n, size in zip(shapes[0], wanted, strict=True))])
        candidates += [[tuple(n or size for n in shape) for shape in shapes] for size in _FREE_SIZES]
        if sizes := next((sizes for sizes in candidates if _fits(self.graph, sizes)), None):
            return sizes
        raise WeightportError("No usual input size fits this model's free axes. Give one with --input-shape.")

    def first(self) -> Batch:
        return self._batch(self.sizes(), 2, seed=0)

    def second(self) -> Batch:
        """Another batch size, and where the model allows it another image size."""
        sizes = self.sizes()
        pairs = [list(zip(size, shape, strict=True)) for size, shape in zip(sizes, self._declared(), strict=True)]
        grown = ([tuple(fixed or n + step for n, fixed in pair) for pair in pairs] for step in _GROWTH)
        return self._batch(next((other for other in grown if _fits(self.graph, other)), sizes), 3, seed=1)

    def noise(self, seed: int) -> Batch:
        """For gradients: a photograph's flat areas tie in a max pool, and frameworks break ties differently."""
        rng = np.random.default_rng(seed)
        arrays = [rng.uniform(0.3, 1, (3, *[1] * len(size))) * rng.standard_normal((3, *size)) for size in self.sizes()]
        return Batch("noise", tuple(arrays))

    def rescaled(self) -> Iterator[Batch]:
        """For a model whose outputs ignore the first batch, or are not finite for it."""
        arrays = list(map(_in_unit_range, self.first().arrays))
        for low, high in ((0, 255), (0.01, 1), (-10, 10), (-0.01, 0.01)):
            yield Batch(f"the same in {low}..{high}", tuple(x * (high - low) + low for x in arrays))

    def images(self, path: Path) -> tuple[int, Iterator[Batch]]:
        """How many images there are in a file or folder, and their batches."""
        files = find_images(path) if path.is_dir() else [path]
        if not files:
            raise WeightportError(f"{path} holds no images. Give an image, or a folder of them.")
        size, *others = self.sizes()
        if others or not self._is_image(size):
            raise WeightportError("--images needs a model with one input, of 1 or 3 channels. Leave it out.")

        def batches() -> Iterator[Batch]:
            for start in range(0, len(files), _IMAGES_IN_A_BATCH):
                group = files[start : start + _IMAGES_IN_A_BATCH]
                pixels = [self._pixels(open_image(file), self.graph.inputs[0], size) for file in group]
                yield Batch(f"images from {group[0].name} on", (np.stack(pixels),))

        return len(files), batches()

    def _declared(self) -> list[Shape]:
        return [self.graph[name].shape[1:] for name in self.graph.inputs]

    @staticmethod
    def _is_image(size: Ints) -> bool:
        return len(size) == 3 and size[-1] in _CHANNELS

    def _batch(self, sizes: Sequence[Ints], count: int, seed: int) -> Batch:
        from PIL import Image

        rng, arrays = np.random.default_rng(seed), []
        for position, (name, size) in enumerate(zip(self.graph.inputs, sizes, strict=True)):
            if self._is_image(size):
                noise = [rng.integers(0, 256, (*size[:2], 3), np.uint8) for _ in range(count - 1)]
                # Each input gets another view, or two inputs could be swapped unseen.
                images = [open_image(PHOTOGRAPH).rotate(90 * (position + seed)), *map(Image.fromarray, noise)]
                arrays.append(np.stack([self._pixels(image, name, size) for image in images]))
            else:
                # Samples differ in level too, since a global pool makes all plain noise alike.
                level = rng.uniform(-1, 1, (count, *[1] * (len(size) - 1), *size[-1:]))
                arrays.append(rng.standard_normal((count, *size)) + level)
        return Batch("a photograph and noise" if any(map(self._is_image, sizes)) else "noise", tuple(arrays))

    def _pixels(self, image: "Image", name: str, size: Ints) -> Array:
        """One sample, by the model's preprocessing. Without one it is in 0..1, unless the model scales it down."""
        known_way = self.preprocessing
        if known_way and len(known_way.channels) == size[-1]:
            if known_way.size != size[:2]:
                known_way = replace(known_way, size=size[:2], short_side=None)
            return np.asarray(preprocessor(known_way)(image)[0])
        pixels = np.asarray(image.convert(_CHANNELS[size[-1]]).resize((size[1], size[0])), np.float32).reshape(size)
        return pixels if takes_raw_pixels(self.graph, name) else pixels / 255
