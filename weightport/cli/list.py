"""`weightport list`."""

import click

from weightport.cli.options import json_option
from weightport.cli.output import echo_json


@click.command()
@json_option
def command(as_json: bool) -> None:
    """List the networks of the zoo, their flavours, and which of those have published weights."""
    from weightport.checkpoints import PUBLISHED
    from weightport.specs import NETWORKS

    networks = [
        {
            "name": name,
            "title": network.title,
            "frameworks": list(network.versions),
            "classes": {key: version.stock for key, version in network.versions.items() if version.stock},
            "imagenet": [key for key in network.versions if name in PUBLISHED[key]],
        }
        for name, network in NETWORKS.items()
    ]
    if as_json:
        echo_json(networks)
        return
    rows = [("NAME", "--from", "IMAGENET WEIGHTS", "")]
    rows += [
        (str(n["name"]), ", ".join(n["frameworks"]), ", ".join(n["imagenet"]) or "-", str(n["title"])) for n in networks
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
