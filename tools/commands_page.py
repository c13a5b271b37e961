"""Print the command reference: python -m tools.commands_page > docs/commands.md"""
# ruff: noqa: E501  (rows of Markdown tables)

import click

from weightport.cli import COMMANDS, main

_INTRODUCTION = """\
# Commands

<!-- Generated: python -m tools.commands_page > docs/commands.md -->

Results go to stdout, and progress and errors to stderr. With `--json`, stdout is one JSON document.

| Exit status | Meaning |
|---|---|
| 0 | Done. That includes an inconclusive verification, which has `passed: null`. |
| 1 | Verification failed, or the converted model does not run. `convert` then writes nothing. |
| 2 | Bad usage or input. Nothing is written. |
| 130, 143 | Stopped by Ctrl-C or SIGTERM. An earlier output is as it was. |

## Sources

| `SOURCE` | Example | Its weights |
|---|---|---|
| A name from `weightport list` | `resnet50 --from torch` | `--weights`, by default `imagenet` |
| A Keras model, zipped or not | `model.keras`, `model.h5` | Those in the file, unless `--weights` is given |
| A Keras architecture | `model.json --weights best.h5` | `--weights` |
| A callable that returns a Keras model or an `nn.Module` | `net.py:Net --input-shape 3,32,32` | Those it returns, unless `--weights` is given |
| A callable that returns a [graph](defining.md) | `package.module:build --weights best.pth` | `--weights` |

Files are told apart by their content, so their extensions do not matter. `--from` is needed only for a zoo name that
both frameworks have their own version of, when no weights file shows which is meant. `--to` may equal `--from`.

| `--weights` | Meaning |
|---|---|
| A file | Saved by Keras (`.keras`, `.weights.h5`, `.h5`) or from PyTorch (`.safetensors`, `.pth`, `.ckpt`). |
| `hf:OWNER/NAME` | The weights in a Hugging Face repository, with timm's preprocessing and labels if it has them. |
| `imagenet` | The source framework's published checkpoint, from that framework's cache or downloaded into it. |
| `random` | Seeded, and calibrated until the outputs depend on the inputs. This runs the model, so it needs a framework. |

A `--set` value is `true`, `false`, `none`, a Python literal such as `17` or `64,64,3`, or else text.
"""


def _row(option: click.Parameter, context: click.Context) -> str | None:
    if record := option.get_help_record(context):
        names, meaning = (" ".join(text.split()).replace("|", "\\|") for text in record)
        return f"| `{names}` | {meaning} |"
    return None


def _section(name: str) -> str:
    command = main.get_command(click.Context(main), name)
    assert command and command.help
    context = click.Context(command, info_name=f"weightport {name}")
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    rows = filter(None, (_row(option, context) for option in command.params if isinstance(option, click.Option)))
    description = [line.strip() for line in command.help.strip().splitlines()]
    return "\n".join([f"## {name}\n", f"```\n{usage}\n```\n", *description, "\n| Option | Meaning |\n|---|---|", *rows])


def page() -> str:
    return "\n\n".join([_INTRODUCTION.strip(), *map(_section, COMMANDS)])


if __name__ == "__main__":
    print(page())
