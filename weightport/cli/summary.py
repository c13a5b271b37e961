"""`weightport summary`."""

import click

from weightport.cli.options import SourceOptions, json_option, source_options
from weightport.cli.output import echo_json


@click.command()
@source_options
@json_option
def command(source: SourceOptions, as_json: bool) -> None:
    """List a network's layers, shapes, parameters and multiply-adds.

    It needs no weights, and no framework unless SOURCE is that framework's code.
    """
    from weightport.tasks.summary import summarise, table

    graph = source.load(with_weights=False).graph
    if as_json:
        echo_json(summarise(graph))
    else:
        click.echo(table(graph))
