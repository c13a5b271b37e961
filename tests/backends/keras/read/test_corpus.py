"""Real files that other people saved, against the results of the Keras that could open them."""

import json

import numpy as np

from tests.backends.keras.read.parity import error, round_trip, run_torch
from weightport.backends.keras.read import read_file


def test_every_keras_case(corpus, tmp_path):
    errors = {}
    for path in sorted(corpus.glob("*/case.json")):
        case = json.loads(path.read_text())
        if case["framework"] == "keras":
            model = read_file(path.parent / case["model"], case["weights"] and path.parent / case["weights"])
            with np.load(path.parent / "expected.npz") as stored:
                inputs, expected = (
                    [stored[key] for key in sorted(stored) if side in key] for side in ("input", "output")
                )
            for route, reading in (("read", model), ("round trip", round_trip(model, tmp_path))):
                errors[path.parent.name, route] = error(expected, run_torch(reading, inputs))
    print(errors)
    assert errors and not {name: value for name, value in errors.items() if not value <= 1e-4}
