"""A right conversion passes the strictest check, whichever op it has: no op is stuck in float32 or lacks a gradient."""

import os
import subprocess
import sys

import pytest

import weightport
from tests.backends.emit.running import with_weights
from tests.backends.emit.test_ops import IMAGE, ROWS, VOLUME
from weightport import ir
from weightport.ir import ops

pytest.importorskip("torch")
pytest.importorskip("keras")

CASES = [
    *(row[:2] for row in ROWS),
    (VOLUME, ops.MaxPool((3, 2, 2), (2, 1, 2), "same")),
    (VOLUME, ops.AvgPool((3, 2, 2), (2, 1, 2), "same", False)),
    (VOLUME, ops.Conv((2, 3, 3, 2, 3), (1, 2, 1), "same", (1, 1, 1), 1, True)),
    (VOLUME, ops.ConvTranspose((2, 3, 3, 2, 3), (1, 2, 1), ((0, 0),) * 3, (1, 1, 1), 1, True)),
    (IMAGE, ops.Conv((3, 3, 2, 4), (2, 2), "same", (2, 2), 2, True)),
    (IMAGE, ops.Conv((3, 3, 1, 8), (1, 1), "same", (2, 2), 4, False)),
]


@pytest.mark.parametrize(("shape", "make"), CASES)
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
