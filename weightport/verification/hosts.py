"""Where a model runs: in this process, or in a worker of its own."""

import importlib.util
import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from weightport.backends.runner import Device, DeviceError, Runner
from weightport.errors import WeightportError
from weightport.ir.model import Framework

Opener = Callable[[], Runner]
KERAS_BACKENDS = ("tensorflow", "jax", "torch")


class ModelFailure(Exception):
    """A model could not be opened or run."""


class Host(Protocol):
    def open(self, opener: Opener) -> None:
        """Take another model. A failure to open it shows in the answers."""

    def ask(self, method: str, *arguments: Any) -> Callable[[], Any]:
        """Start a method of the `Runner`. The function returned waits for its answer; call these in order."""


class Local:
    """Runs a model in this process, once an answer is wanted."""

    def __init__(self) -> None:
        self._runner: Runner | None = None

    def open(self, opener: Opener) -> None:
        self._opener, self._runner = opener, None

    def ask(self, method: str, *arguments: Any) -> Callable[[], Any]:
        def answer() -> Any:
            try:
                self._runner = self._runner or self._opener()
                return getattr(self._runner, method)(*arguments)
            except DeviceError:
                raise
            except WeightportError as error:
                raise ModelFailure(str(error)) from error
            except (Exception, SystemExit) as error:
                raise ModelFailure(f"{type(error).__name__}: {str(error).strip()}") from error

        return answer


def keras_backend() -> str:
    """The backend that the user chose for Keras. Where that is only Keras' default and is missing, another one."""
    if chosen := os.environ.get("KERAS_BACKEND"):
        return chosen
    configured = "tensorflow"
    with suppress(OSError, ValueError, KeyError, TypeError):
        settings = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser() / "keras.json"
        configured = str(json.loads(settings.read_bytes())["backend"])
    return next(filter(importlib.util.find_spec, (configured, *KERAS_BACKENDS)), configured)


def _environment(device: Device) -> dict[str, str]:
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "KERAS_BACKEND": keras_backend(),
        "KERAS_TORCH_DEVICE": device,
        "OMP_WAIT_POLICY": "passive",  # PyTorch's idle threads would spin on the core that the other worker needs
    }
    if device == "cpu":
        return environment | {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
    # Two workers share the GPU, so neither may claim its memory in advance.
    return environment | {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class Worker:
    """A process that starts importing its framework at once, and ends when its pipe from this one closes."""

    def __init__(self, framework: Framework, device: Device) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "weightport.verification.worker", framework],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=_environment(device),
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._answers = self._process.stdin, self._process.stdout

    def open(self, opener: Opener) -> None:
        self._send("open", (opener,))

    def ask(self, method: str, *arguments: Any) -> Callable[[], Any]:
        self._send(method, arguments)
        return self._receive

    def close(self) -> None:
        # There is nothing to save, and a framework takes a second to shut down in good order.
        self._process.kill()
        self._process.wait()
        for stream in (self._requests, self._answers, self._log):
            with suppress(BrokenPipeError):
                stream.close()

    def _send(self, method: str, arguments: tuple[Any, ...]) -> None:
        with suppress(BrokenPipeError):  # `_receive` says why
            pickle.dump(pickle.dumps((method, arguments), pickle.HIGHEST_PROTOCOL), self._requests)
            self._requests.flush()

    def _receive(self) -> Any:
        try:
            answer = pickle.load(self._answers)
        except (EOFError, pickle.UnpicklingError):
            status = self._process.wait()
            self._log.seek(0)
            last = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
            reason = "it was killed, most likely for lack of memory" if status == -9 else "".join(last) or "no message"
            raise ModelFailure(f"its process ended with status {status}: {reason}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer
