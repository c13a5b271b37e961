"""Printing results."""

import json
from typing import Any

import click


def printable(text: str) -> str:
    """Escape control characters other than newlines, so that a name in a file cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def echo_json(data: Any) -> None:
    click.echo(json.dumps(data, indent=2))
