"""`weightport plot`."""

from pathlib import Path

import click

from weightport.cli.options import SourceOptions, source_options
from weightport.cli.output import echo


@click.command()
@source_options
@click.option("-o", "--out", required=True, metavar="FILE.svg", type=click.Path(dir_okay=False, path_type=Path),
              help="The picture to write.")  # fmt: skip
def command(source: SourceOptions, out: Path) -> None:
    """Draw a network as an SVG picture, with its blocks and shapes."""
    from weightport.folder import write_file
    from weightport.tasks.plot import plot

    if out.suffix.lower() != ".svg":
        raise click.BadParameter(f"the picture is an SVG, so name it {out.stem}.svg", param_hint="-o")
    write_file(out, plot(source.load(with_weights=False).graph))
    echo(f"Wrote {out}")
