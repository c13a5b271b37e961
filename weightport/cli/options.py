"""Options that several commands share."""

import ast
import functools
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from weightport.ir.model import Framework, Model

FRAMEWORKS = click.Choice(["keras", "torch"], case_sensitive=False)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document on stdout.")
device_option = click.option(
    "--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True, help="Where the models run."
)


@dataclass(frozen=True)
class SourceOptions:
    """SOURCE and the options that say how to read it."""

    name: str
    framework: "Framework | None"
    weights: str | None
    settings: dict[str, Any]
    input_shapes: tuple[tuple[int, ...], ...]

    def load(self, with_weights: bool = True) -> "Model":
        from weightport.sources import load_source

        with redirect_stdout(sys.stderr):  # what a user's code prints must not end up in --json
            return load_source(self.name, self.framework, self.weights, self.settings, self.input_shapes, with_weights)


def _shapes(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> tuple[tuple[int, ...], ...]:
    shapes = []
    for text in texts:
        sizes = re.split(r"\s*[,x]\s*", text.strip("()[], "))
        if not all(re.fullmatch(r"[1-9][0-9]{0,9}", size) for size in sizes):
            raise click.BadParameter(f"expected positive sizes without the batch, such as 3,224,224, got {text!r}")
        shapes.append(tuple(map(int, sizes)))
    return tuple(shapes)


def _value(text: str) -> Any:
    words = {"true": True, "false": False, "none": None, "null": None}
    if text.lower() in words:
        return words[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError):
        return text


def _settings(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    settings = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals or not key.isidentifier():
            raise click.BadParameter(f"expected KEY=VALUE, such as classes=17, got {text!r}")
        settings[key] = _value(value)
    return settings


_SOURCE_OPTIONS = (
    click.argument("source"),
    click.option("--from", "framework", type=FRAMEWORKS, help="The source's framework, where SOURCE does not tell."),
    click.option(
        "--weights", metavar="W", help="A file, hf:OWNER/NAME, imagenet (the default for a zoo name) or random."
    ),
    click.option(
        "--input-shape",
        "input_shapes",
        metavar="DIMS",
        multiple=True,
        callback=_shapes,
        help="Without batch, in the source's layout: 3,224,224 for PyTorch. Repeat it for several inputs.",
    ),
    click.option(
        "--set",
        "settings",
        metavar="KEY=VALUE",
        multiple=True,
        callback=_settings,
        help="A keyword argument of the spec or callable, such as classes=17. May be repeated.",
    ),
)


def source_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add SOURCE, --from, --weights, --input-shape and --set. The command gets them as `source: SourceOptions`."""

    @functools.wraps(function)
    def command(source: str, framework: Any, weights: Any, settings: Any, input_shapes: Any, **others: Any) -> None:
        function(source=SourceOptions(source, framework, weights, settings, input_shapes), **others)

    for option in reversed(_SOURCE_OPTIONS):
        option(command)
    return command
