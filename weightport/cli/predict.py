"""`weightport predict`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from weightport.cli.classifying import ClassifierOptions, classifier_options
from weightport.cli.options import json_option
from weightport.cli.output import echo, echo_json


@click.command()
@classifier_options
@click.argument("images", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--top", metavar="K", type=click.IntRange(1), default=5, show_default=True, help="Classes per image.")
@json_option
def command(model: ClassifierOptions, images: tuple[Path, ...], top: int, as_json: bool) -> None:
    """Name the likeliest classes of some images.

    SOURCE may also be a folder that `convert` wrote.
    """
    from weightport.tasks.classifier import classify

    with redirect_stdout(sys.stderr):
        guesses = list(classify(model.load(), images, top))
    if as_json:
        echo_json([[vars(guess) for guess in best] for best in guesses])
        return
    for path, best in zip(images, guesses, strict=True):
        lines = [f"  {guess.probability:6.1%}  {guess.index:4}  {guess.label}" for guess in best]
        echo("\n".join([str(path), *lines]))
