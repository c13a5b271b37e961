"""`weightport eval`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from weightport.cli.classifying import ClassifierOptions, classifier_options
from weightport.cli.options import json_option
from weightport.cli.output import echo_json


@click.command()
@classifier_options
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--batch-size", metavar="N", type=click.IntRange(1), default=32, show_default=True, help="Images a step.")
@json_option
def command(model: ClassifierOptions, folder: Path, batch_size: int, as_json: bool) -> None:
    """Measure top-1 and top-5 error on labelled images.

    FOLDER has a subfolder for each class, named by its index, its label or its ImageNet id. SOURCE may also be a
    folder that `convert` wrote.
    """
    from weightport.tasks.evaluate import evaluate, images_by_class

    images = images_by_class(folder)
    with redirect_stdout(sys.stderr):
        result = evaluate(model.load(), images, batch_size)
    if as_json:
        echo_json(vars(result))
    else:
        click.echo(
            f"top-1 error {result.top1_error:.2%}, top-5 error {result.top5_error:.2%} on {result.images:,} images"
        )
