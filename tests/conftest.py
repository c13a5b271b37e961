"""Fixtures and markers that every test can use."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if "PYTEST_XDIST_WORKER" in os.environ:  # each framework would take every core, in every worker
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
        os.environ.setdefault(variable, "1")

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    """Importing a user's file adds its folder to `sys.path`, which must not reach the next test."""
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(scope="session")
def corpus():
    """The folder of real models that `WEIGHTPORT_CORPUS` names."""
    folder = Path(os.environ.get("WEIGHTPORT_CORPUS", ""))
    if not folder.name or not folder.is_dir():
        pytest.skip("WEIGHTPORT_CORPUS does not name a folder")
    return folder


@pytest.fixture(scope="session")
def cli():
    """Run a command in this process: `cli("list", "--json")` has `exit_code`, `stdout` and `stderr`."""
    from weightport.cli import main

    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="session")
def run():
    """Run a command in a new process, as a user does. Keywords go to `subprocess.run`."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "weightport", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=False, **options)

    return run


@pytest.fixture(scope="session")
def tiny_files(tmp_path_factory):
    """The weights of `tests.tiny` as `keras` (a whole model) and `torch` (a state dict). Not to be changed."""
    import weightport
    from tests.tiny import tiny, weighted

    home = tmp_path_factory.mktemp("tiny")
    done = {to: weightport.convert(weighted(tiny()), to, home / to, verify=False) for to in ("keras", "torch")}
    return {to: made.folder / made.manifest.weights_file for to, made in done.items()}
