"""A model as a function from photographs to classes, in either framework."""

import runpy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from weightport import progress
from weightport.backends import emitter
from weightport.backends.runner import Result, Runner, runner_for
from weightport.backends.source.preprocess import preprocessor
from weightport.checkpoints.published import SCALINGS
from weightport.errors import WeightportError, require
from weightport.ir.describe import sample_shape
from weightport.ir.graph import Graph
from weightport.ir.model import Framework, Model, Preprocessing
from weightport.ir.shapes import Ints, invert, known, permute
from weightport.ir.weights import Array
from weightport.manifest import read_manifest
from weightport.sources.callables import users_code
from weightport.tasks.images import open_image, takes_raw_pixels


@dataclass(frozen=True)
class Classifier:
    """`prepare` turns a PIL image into a batch of one, in the layout that `runner` takes."""

    runner: Runner
    prepare: Callable[[Any], Array]
    classes: int
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Guess:
    index: int
    label: str
    probability: float


def _classes(graph: Graph) -> int:
    """How many classes the first output tells apart. A single score stands for two."""
    given, scores = graph[graph.inputs[0]].shape, graph[graph.outputs[0]].shape
    if len(graph.inputs) != 1 or len(given) != 4 or given[-1] not in (1, 3):
        shapes = " and ".join(sample_shape(graph[name].shape) for name in graph.inputs)
        raise WeightportError(f"{graph.name} takes {shapes}, not one grey or colour image. Run it from Python instead.")
    if len(scores) < 2 or scores[-1] is None or set(scores[1:-1]) - {1}:
        raise WeightportError(
            f"{graph.name} returns {sample_shape(scores)}, not a score for each class. Run it from Python instead."
        )
    return max(scores[-1], 2)


def _assumed(graph: Graph, scaling: str | None) -> Preprocessing:
    """Preprocessing for a model that has none of its own: squeeze the image to its input, and scale it."""
    _, height, width, channels = graph[graph.inputs[0]].shape
    if height is None or width is None:
        raise WeightportError(f"{graph.name} takes images of any size. Choose one with --input-shape.")
    if scaling is None:
        scaling = "raw" if takes_raw_pixels(graph, graph.inputs[0]) else "unit"
        pixels = "0..255, which it scales itself" if scaling == "raw" else "0..1"
        progress.step(f"The model names no preprocessing, so it gets pixels in {pixels} (see --preprocess)")
    divisor, mean, std = SCALINGS[scaling]
    if len(mean) > known([channels])[0]:
        raise WeightportError(f"--preprocess {scaling} is for colour images, and {graph.name} takes grey ones.")
    mode: Literal["RGB", "BGR", "L"] = "L" if channels == 1 else "BGR" if scaling == "caffe" else "RGB"
    return Preprocessing((height, width), None, "bilinear", mode, divisor, mean, std)


def _preparing(graph: Graph, own: Preprocessing | None, scaling: str | None, layout: Ints) -> Callable[[Any], Array]:
    preprocess = preprocessor(own if own and not scaling else _assumed(graph, scaling))
    return lambda image: preprocess(image).transpose(layout)


def from_model(model: Model, framework: Framework, scaling: str | None = None) -> Classifier:
    """Build a model in a framework, as a conversion would."""
    classes = _classes(model.graph)
    require(framework, f"Running {model.graph.name} in {framework}")
    prepare = _preparing(model.graph, model.preprocessing, scaling, emitter(framework).emit(model).input_layouts[0])
    return Classifier(runner_for(emitter(framework).build(model), framework), prepare, classes, model.labels)


def _sized(graph: Graph, layout: Ints, input_shapes: Sequence[Ints]) -> Graph:
    """The graph with the free sizes of its input set. The shape is in the converted model's layout."""
    entry, given = graph[graph.inputs[0]], (None, *input_shapes[0])
    taken = permute(entry.shape, layout)
    if len(input_shapes) > 1 or len(given) != 4 or any(n not in (None, m) for n, m in zip(taken, given, strict=True)):
        raise WeightportError(f"{graph.name} takes {sample_shape(taken)}. --input-shape sets only its free sizes.")
    sized = replace(entry, shape=permute(given, invert(layout)))
    return replace(graph, nodes=tuple(sized if node is entry else node for node in graph.nodes))


def from_folder(folder: Path, scaling: str | None = None, input_shapes: Sequence[Ints] = ()) -> Classifier:
    """Use a converted model through its own `load` and `preprocess`, so that edits to them count."""
    manifest = read_manifest(folder)
    classes = _classes(manifest.graph)
    layout = manifest.input_layouts[0]
    graph = _sized(manifest.graph, layout, input_shapes) if input_shapes else manifest.graph
    require(manifest.framework, f"Running {folder}")
    with users_code(f"Loading {folder / 'model.py'}"):
        names = runpy.run_path(str(folder / "model.py"))
        live = names["load"]()

    def own(image: Any) -> Array:
        with users_code(f"The preprocess of {folder / 'model.py'}"):
            return np.asarray(names["preprocess"](image))

    has_own = "preprocess" in names and not scaling
    prepare = own if has_own else _preparing(graph, None, scaling, layout)
    return Classifier(runner_for(live, manifest.framework), prepare, classes, manifest.labels)


def read_labels(path: Path, classes: int) -> tuple[str, ...]:
    try:
        labels = tuple(line.strip() for line in path.read_text(encoding="utf-8-sig").strip().splitlines())
    except UnicodeDecodeError:
        raise WeightportError(f"{path} is not UTF-8 text. Give a file with one label on each line.") from None
    if len(labels) != classes:
        raise WeightportError(f"{path} has {len(labels)} lines, and the model {classes} classes. Give a label a line.")
    return labels


def _probabilities(result: Result) -> Array:
    """A model's own softmax or sigmoid stands; logits get one."""
    scores = result.outputs[0].reshape(len(result.outputs[0]), -1).astype(np.float64)
    if not np.isfinite(scores).all():
        raise WeightportError("The model's scores are not finite. Check its weights and --preprocess.")
    sums_to_one = scores.shape[1] > 1 and np.allclose(scores.sum(axis=1), 1, atol=1e-4)
    if (scores >= 0).all() and (result.logits[0] is not None or sums_to_one):
        return scores if scores.shape[1] > 1 else np.hstack([1 - scores, scores])
    logits = scores if scores.shape[1] > 1 else np.hstack([np.zeros_like(scores), scores])
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def classify(classifier: Classifier, paths: Sequence[Path], top: int, batch_size: int = 32) -> Iterator[list[Guess]]:
    """The likeliest classes of each image, best first."""
    for start in range(0, len(paths), batch_size):
        batch = np.concatenate([classifier.prepare(open_image(path)) for path in paths[start : start + batch_size]])
        with users_code("Running the model"):
            result = classifier.runner.run([batch], "float32", ())
        for row in _probabilities(result):
            best = np.argsort(-row, kind="stable")[:top].tolist()
            yield [
                Guess(i, classifier.labels[i] if i < len(classifier.labels) else str(i), float(row[i])) for i in best
            ]
