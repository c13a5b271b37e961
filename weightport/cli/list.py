"""`weightport list`."""

import click

from weightport.cli.options import json_option


@click.command()
@json_option
def command(as_json: bool) -> None:
    """List the networks of the zoo."""
