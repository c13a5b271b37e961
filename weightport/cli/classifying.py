"""What `predict` and `eval` share: their options, and the classifier that these describe."""

import functools
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from weightport import progress
from weightport.cli.options import FRAMEWORKS, SourceOptions, source_options

if TYPE_CHECKING:
    from weightport.ir.model import Framework
    from weightport.tasks.classifier import Classifier


@dataclass(frozen=True)
class ClassifierOptions:
    source: SourceOptions
    framework: "Framework | None"
    scaling: str | None
    labels: Path | None

    def load(self) -> "Classifier":
        from weightport.tasks.classifier import read_labels

        classifier = self._from_folder() or self._from_source()
        return replace(classifier, labels=read_labels(self.labels, classifier.classes)) if self.labels else classifier

    def _from_folder(self) -> "Classifier | None":
        from weightport.manifest import NAME
        from weightport.tasks.classifier import from_folder

        source = self.source
        if not Path(source.name, NAME).is_file():
            return None
        if source.weights or source.settings or source.framework or self.framework:
            raise click.UsageError("A converted folder runs as it is, without --from, --to, --weights or --set.")
        progress.step(f"Loading {source.name}")
        return from_folder(Path(source.name), self.scaling, source.input_shapes)

    def _from_source(self) -> "Classifier":
        from weightport.tasks.classifier import from_model

        model = self.source.load()
        choices: tuple[Framework, ...] = (model.source.framework or "torch", "torch", "keras")
        framework = self.framework or next(filter(importlib.util.find_spec, choices), choices[0])
        progress.step(f"Building {model.graph.name} in {framework}")
        return from_model(model, framework, self.scaling)


_OPTIONS = (
    click.option("--to", type=FRAMEWORKS, help="The framework to run in. [default: the source's, if it is installed]"),
    click.option(
        "--preprocess",
        "scaling",
        type=click.Choice(["unit", "raw", "tf", "torch", "caffe"]),
        help="Scale pixels to 0..1, to 0..255 or as Keras' mode of that name. [default: the model's own, else unit]",
    ),
    click.option(
        "--labels",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A text file with a line for each class.",
    ),
)


def classifier_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the source's options, --to, --preprocess and --labels. The command gets `model: ClassifierOptions`."""

    @functools.wraps(function)
    def command(source: SourceOptions, to: Any, scaling: Any, labels: Any, **others: Any) -> None:
        function(model=ClassifierOptions(source, to, scaling, labels), **others)

    for option in reversed(_OPTIONS):
        option(command)
    return source_options(command)
