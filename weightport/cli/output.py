"""Printing results."""

import json
from typing import Any

import click

from weightport.wording import printable


def echo(text: str, err: bool = False) -> None:
    """Print lines that may hold names from a file."""
    click.echo(printable(text, keep="\n"), err=err)


def echo_json(data: Any) -> None:
    click.echo(json.dumps(data, indent=2))
