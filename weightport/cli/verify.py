"""`weightport verify`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Literal

import click

from weightport.cli.options import device_option, json_option
from weightport.cli.output import echo, echo_json
from weightport.errors import WeightportError


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@device_option
@click.option("--float64", is_flag=True, help="Also compare in double precision, where rounding hides nothing.")
@click.option("--gradients", is_flag=True, help="Also compare gradients, and the weights after one step of SGD.")
@click.option("--images", type=click.Path(exists=True, path_type=Path), help="Also compare on an image or a folder.")
@click.option("--report", "page", metavar="FILE.html", type=click.Path(dir_okay=False, path_type=Path),
              help="Write the result as one HTML page.")  # fmt: skip
@json_option
def command(
    folder: Path,
    device: Literal["cpu", "cuda"],
    float64: bool,
    gradients: bool,
    images: Path | None,
    page: Path | None,
    as_json: bool,
) -> None:
    """Compare a converted folder with its source, layer by layer.

    This runs the folder's model.py, as it is now. The exit status is 1 if the two differ.
    """
    from weightport.folder import write_file
    from weightport.verification import verify_folder
    from weightport.verification.page import render

    if page and not page.parent.is_dir():
        raise WeightportError(f"Cannot write {page}: there is no folder {page.parent}. Choose another --report.")
    with redirect_stdout(sys.stderr):  # what a user's code prints must not end up in --json
        report = verify_folder(folder, device=device, float64=float64, gradients=gradients, images=images)
    if page:
        write_file(page, render(report), "--report")
    if as_json:
        echo_json(report.to_json())
    else:
        echo(str(report) + (f"\n  {'report':<10} {page}" if page else ""))
    if report.passed is False:
        sys.exit(1)
