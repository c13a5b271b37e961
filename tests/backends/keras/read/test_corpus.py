"""Real files that other people saved, against the results of the Keras that could open them."""

import json
import runpy

import numpy as np
import pytest
import torch

from tests.backends.keras.read.parity import error, round_trip, run_torch
from weightport.backends.keras.read import read_file


def cases(corpus):
    """Each Keras case's name, model file, weight file or None, inputs and outputs."""
    for path in sorted(corpus.glob("*/case.json")):
        case, folder = json.loads(path.read_text()), path.parent
        if case["framework"] == "keras":
            with np.load(folder / "expected.npz") as stored:
                sides = [[stored[key] for key in sorted(stored) if side in key] for side in ("input", "output")]
            yield folder.name, folder / case["model"], case["weights"] and folder / case["weights"], *sides


def test_every_keras_case(corpus, tmp_path):
    errors = {}
    for name, path, weights, inputs, expected in cases(corpus):
        model = read_file(path, weights)
        for route, reading in (("read", model), ("round trip", round_trip(model, tmp_path))):
            errors[name, route] = error(expected, run_torch(reading, inputs))
    assert errors and not {name: value for name, value in errors.items() if not value <= 1e-4}


@pytest.mark.sweep
@pytest.mark.parametrize("half", [0, 1])
def test_the_command_converts_and_verifies_every_keras_case(half, corpus, run, tmp_path):
    errors = {}
    for name, path, weights, inputs, expected in list(cases(corpus))[half::2]:
        done = run(
            "convert", path, *(["--weights", weights] if weights else []), "--to", "torch", "-o", tmp_path / name
        )
        assert done.returncode == 0, done.stderr
        manifest = json.loads((tmp_path / name / "weightport.json").read_text())
        assert manifest["verification"]["passed"] is True, name
        given = [x.transpose(port["transpose"]) for x, port in zip(inputs, manifest["inputs"], strict=True)]
        wanted = [y.transpose(port["transpose"]) for y, port in zip(expected, manifest["outputs"], strict=True)]
        with torch.no_grad():
            found = runpy.run_path(str(tmp_path / name / "model.py"))["load"]()(*map(torch.tensor, given))
        errors[name] = error(wanted, [y.numpy() for y in (found if isinstance(found, tuple) else [found])])
        print(f"{name}: {errors[name]:.1e} as stored, {manifest['verification']['error']:.1e} as verified")
    assert max(errors.values()) <= 1e-4, errors
