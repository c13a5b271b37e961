"""Progress on stderr. The command line turns it on; the library is silent."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_shown = ContextVar("shown", default=False)


@contextmanager
def shown() -> Iterator[None]:
    token = _shown.set(True)
    try:
        yield
    finally:
        _shown.reset(token)


def step(text: str) -> None:
    """Say what happens next. A plain line, as importing rich would add a tenth to a quick conversion."""
    if _shown.get():
        print(f"{text} ...", file=sys.stderr, flush=True)


@contextmanager
def bar(text: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A progress bar, and the function that advances it. Without a terminal it is a `step`."""
    if not (_shown.get() and sys.stderr.isatty()):
        step(text)
        yield lambda done: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(escape(text), total=total)
        yield lambda done: progress.advance(task, done)
