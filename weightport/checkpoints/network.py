"""Giving up on an address soon, and saying why."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import TypeVar

T = TypeVar("T")

CONNECT_SECONDS = 4


def within(seconds: float, request: Callable[[], T]) -> T:
    """The answer to a request. A socket's own timeout starts again for each of a host's many addresses."""
    answer: Future[T] = Future()

    def ask() -> None:
        try:
            answer.set_result(request())
        except Exception as error:
            answer.set_exception(error)

    Thread(target=ask, daemon=True).start()  # an executor's thread would hold up the exit
    if not wait([answer], seconds).done:
        raise TimeoutError(f"no answer in {seconds:g} seconds")
    return answer.result()


def reason(error: BaseException) -> str:
    """Why a download failed, without the wrappers that HTTP libraries put round it."""
    while (cause := error.__cause__ or error.__context__) is not None:
        error = cause
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0].partition(" for url")[0].rstrip(".")
