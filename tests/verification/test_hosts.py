import os
import signal
import subprocess
import sys
import time
from functools import partial

import pytest

from weightport.verification.hosts import ModelFailure, Worker, keras_backend

# A worker imports whatever it is given as its framework, and these tests need none.
LIGHT = "json"


def answer_of(opener):
    worker = Worker(LIGHT, "cpu")
    try:
        worker.open(opener)
        return worker.ask("__repr__")()
    finally:
        worker.close()


def test_what_a_worker_prints_reaches_neither_the_user_nor_its_answers(capfd):
    assert answer_of(partial(os.write, 1, b"chatter")) == "7"
    assert capfd.readouterr() == ("", "")


def test_a_failure_comes_back_as_text():
    with pytest.raises(ModelFailure, match="ValueError: invalid literal"):
        answer_of(partial(int, "x"))


def test_a_dead_worker_is_reported():
    with pytest.raises(ModelFailure, match="ended with status 3"):
        answer_of(partial(os._exit, 3))


def test_a_busy_worker_dies_with_its_parent():
    script = f"""
import functools, time
from weightport.verification.hosts import Worker
worker = Worker({LIGHT!r}, "cpu")
worker.open(dict)
worker.ask("copy")()
worker.open(functools.partial(time.sleep, 600))
worker.ask("copy")
print(worker._process.pid, flush=True)
time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        worker = parent.stdout.readline().strip().decode()
        assert running(worker)
        parent.send_signal(signal.SIGKILL)
    for _ in range(600):
        if not running(worker):
            return
        time.sleep(0.1)
    os.kill(int(worker), signal.SIGKILL)
    pytest.fail("the worker outlived its parent")


def running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] not in ("", "Z")


def test_a_missing_default_backend_gives_way_but_a_chosen_one_does_not(monkeypatch, tmp_path):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name == "torch")
    assert keras_backend() == "torch"
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    assert keras_backend() == "jax"
