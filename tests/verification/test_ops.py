"""A right conversion passes the strictest check, whichever op it has: no op is stuck in float32 or lacks a gradient."""

import os
import subprocess
import sys

import pytest

import weightport
from tests.backends.emit.running import with_weights
from tests.backends.emit.test_ops import ROWS
from weightport import ir
from weightport.ir import ops

pytest.importorskip("torch")
pytest.importorskip("keras")


@pytest.mark.parametrize(("shape", "make"), [row[:2] for row in ROWS])
def test_op(shape, make):
    x = ir.input(shape)
    model = with_weights(ir.node(make, x) if isinstance(make, ops.Op) else make(x))
    report = weightport.verify(model, weightport.Model.to_keras(model), float64=True, gradients=True)
    assert report.passed is True and report.cause is None, str(report)


@pytest.mark.sweep
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_other_keras_backends(backend):
    command = [sys.executable, "-m", "pytest", "-q", __file__]
    result = subprocess.run(command, env=os.environ | {"KERAS_BACKEND": backend}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:]
