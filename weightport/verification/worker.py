"""The program of a `hosts.Worker`. Requests come pickled on stdin, and answers leave on stdout."""

import functools
import gc
import importlib
import os
import pickle
import queue
import signal
import sys
import threading
from typing import IO, Any

from weightport.backends.runner import DeviceError
from weightport.limits import MAX_NODES
from weightport.verification.hosts import Local, ModelFailure


def _listen(pipe: IO[bytes], requests: "queue.SimpleQueue[bytes]") -> None:
    """The pipe closes when the parent dies, however it dies. Leave then, even in the middle of a computation."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(0)


def _import(framework: str) -> None:
    """Keras and TensorFlow import packages that they can do without, if those happen to be installed."""
    unneeded = ["sklearn", "pandas", "matplotlib", "IPython"]
    if os.environ["KERAS_BACKEND"] == "tensorflow":
        unneeded += ["jax", "scipy"]
    hidden = [name for name in unneeded if framework == "keras" and name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()  # importing a framework makes a million objects and no garbage
    importlib.import_module(framework)
    for name in hidden:
        del sys.modules[name]
    saving: Any = sys.modules.get("keras.src.saving.saving_lib")
    if hasattr(saving, "get_attr_skipset"):  # Keras 3.16 means to cache this, but builds a layer for each one it loads
        saving.get_attr_skipset = functools.cache(saving.get_attr_skipset)
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()


def main(framework: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    pipe, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # whatever a framework or a model prints goes to the log
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, requests), daemon=True).start()

    _import(framework)
    if framework != "torch":  # Keras walks a graph with a Python frame for each layer
        sys.setrecursionlimit(sys.getrecursionlimit() + MAX_NODES)
    host = Local()
    while True:
        method, arguments = pickle.loads(requests.get())
        if method == "open":
            host.open(*arguments)
            continue
        try:
            answer = host.ask(method, *arguments)()
        except (ModelFailure, DeviceError) as failure:
            answer = failure
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


if __name__ == "__main__":
    main(sys.argv[1])
