"""The command line. Command NAME is `command` in `cli/NAME.py`, which is imported only when it is needed."""

import atexit
import gc
import importlib
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from weightport import progress
from weightport.errors import WeightportError
from weightport.version import VERSION
from weightport.wording import printable

COMMANDS = ("convert", "verify", "list", "summary", "plot", "predict", "eval")


class BadInput(click.ClickException):
    exit_code = 2


@contextmanager
def _unwinding_signals() -> Iterator[None]:
    """Make Ctrl-C and a polite kill unwind the stack, so that workers and partial files are cleared away."""
    received: list[int] = []

    def leave(number: int, frame: object) -> NoReturn:
        received.append(number)
        raise KeyboardInterrupt

    fatal = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    in_main_thread = threading.current_thread() is threading.main_thread()
    usual = (signal.SIG_DFL, signal.default_int_handler)
    taken = {n: signal.signal(n, leave) for n in fatal if in_main_thread and signal.getsignal(n) in usual}
    try:
        yield
    except BaseException:
        if not received:
            raise
        # Native code that calls back into Python, as HDF5 does, turns the interrupt into an error of its own.
        click.echo("Interrupted.", err=True)
        sys.exit(128 + received[0])
    finally:
        for number, handler in taken.items():
            signal.signal(number, handler)


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Imports and graphs make many objects and little garbage. Searching them, as the interpreter does throughout and
    several times on its way out, takes a seventh of a quick conversion.
    """
    gc.set_threshold(500_000)
    atexit.unregister(gc.freeze)
    yield
    # Only after a success: a traceback can hold objects of h5py, and HDF5 crashes if they outlast the interpreter.
    atexit.register(gc.freeze)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"weightport.cli.{cmd_name}").command
        command.name = cmd_name
        return command

    def invoke(self, ctx: click.Context) -> Any:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has no code for most characters
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with _collecting_seldom(), _unwinding_signals(), progress.shown():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click leaves quietly
        except (WeightportError, OSError) as error:
            raise BadInput(printable(str(error), keep="\n")) from None
        except MemoryError:
            raise BadInput("This model needs more memory than the machine has free.") from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION, prog_name="weightport")
def main() -> None:
    """Move trained convolutional networks between Keras and PyTorch, with proof that they are the same."""
