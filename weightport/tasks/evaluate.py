"""A classifier's error on a folder that has a subfolder for each class."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from weightport import progress
from weightport.errors import WeightportError
from weightport.tasks.classifier import Classifier, classify
from weightport.tasks.images import find_images
from weightport.wording import abridged


@dataclass(frozen=True)
class Evaluation:
    """The errors are shares of the images, from 0 to 1."""

    top1_error: float
    top5_error: float
    images: int
    classes: dict[str, int]  # the index that each subfolder was taken for


def images_by_class(folder: Path) -> dict[str, list[Path]]:
    """The images under each visible subfolder, in the order of the subfolders' names."""
    subfolders = sorted(p for p in folder.iterdir() if p.is_dir() and not p.name.startswith((".", "__MACOSX")))
    found = {path.name: images for path in subfolders if (images := find_images(path))}
    if not found:
        raise WeightportError(f"{folder} has no images in subfolders. Put each class's images in a subfolder.")
    return found


@cache
def _plain(label: str) -> str:
    return re.sub(r"[\s_-]+", " ", label).strip().casefold()


def _candidates(name: str, labels: Sequence[str], classes: int) -> list[int]:
    """The classes that a subfolder's name may mean. A label comes first, as a model's labels may be numerals."""
    wanted = _plain(name)
    whole = [i for i, label in enumerate(labels) if _plain(label) == wanted]
    if found := whole or [i for i, label in enumerate(labels) if wanted in map(_plain, label.split(","))]:
        return found
    if name.isdecimal():
        return [int(name)] if int(name) < classes else []
    if re.fullmatch(r"n\d{8}", name) and classes == 1000:
        from weightport.checkpoints import imagenet_ids

        return [i for i, known in enumerate(imagenet_ids()) if known == name]
    return []


def class_indices(names: Sequence[str], labels: Sequence[str], classes: int) -> dict[str, int]:
    """Subfolders go by label, index or ImageNet id; failing that, in the order that both frameworks' loaders use."""
    found = {name: _candidates(name, labels, classes) for name in names}
    if not labels and len(names) == classes and not all(found.values()):
        progress.step("The model has no labels, so the subfolders count as classes 0, 1, ... in alphabetical order")
        return {name: i for i, name in enumerate(sorted(names))}
    for name, indices in found.items():
        if len(indices) > 1:
            raise WeightportError(f"The subfolder {name!r} fits the classes {indices}. Name it by one of these.")
    if unknown := [name for name, indices in found.items() if not indices]:
        listed = abridged(list(map(repr, unknown)), 5)
        raise WeightportError(
            f"No class fits the subfolder{'s' * (len(unknown) > 1)} {listed}. Name each by an index from 0 to "
            f"{classes - 1}, a label or an ImageNet id, or give the model's labels with --labels."
        )
    return {name: indices[0] for name, indices in found.items()}


def evaluate(classifier: Classifier, images: Mapping[str, Sequence[Path]], batch_size: int) -> Evaluation:
    indices = class_indices(list(images), classifier.labels, classifier.classes)
    paths = [path for name in images for path in images[name]]
    truths = [indices[name] for name in images for _ in images[name]]
    top1 = top5 = 0
    with progress.bar(f"Classifying {len(paths):,} images", len(paths)) as advance:
        for truth, guesses in zip(truths, classify(classifier, paths, 5, batch_size), strict=True):
            top1 += truth != guesses[0].index
            top5 += truth not in [guess.index for guess in guesses]
            advance(1)
    return Evaluation(top1 / len(paths), top5 / len(paths), len(paths), indices)
