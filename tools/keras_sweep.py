"""Convert every model of `keras.applications` to PyTorch, and compare each with its source.

    python -m tools.keras_sweep [NAME ...] [--results FILE] [--seconds N]

Weights are seeded and calibrated. Each model is saved as `.keras`, read from that file, written out and loaded as a
user would, and has to give the same graph when it is read live. Logits are compared. Results are appended to FILE as
they come, and a second run takes up what is missing there.
"""

import argparse
import gc
import json
import runpy
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from weightport.backends.keras.read import read_file, read_live
from weightport.backends.torch.emit import emit
from weightport.ir.model import Model
from weightport.sources.calibration import calibrate_keras, sample

LIMIT = 1e-4
SHAPE = (96, 96, 3)


def names() -> list[str]:
    import keras

    return [name for name in dir(keras.applications) if name[0].isupper()]


def _structure(model: Model) -> list[Any]:
    return [(node.name, node.op, node.inputs) for node in model.graph.nodes]


def measure(name: str) -> dict[str, Any]:
    """The relative error of the logits, and how much they differ between two inputs."""
    import keras
    import torch

    keras.backend.clear_session()
    net = getattr(keras.applications, name)(weights=None, input_shape=SHAPE, classifier_activation=None)
    takes_pixels = any(type(layer).__name__ in ("Rescaling", "Normalization") for layer in net._flatten_layers())
    batch, x = (sample(SHAPE, size, seed) for size, seed in ((4, 0), (2, 7)))
    batch, x = (128 + 60 * noise if takes_pixels else noise for noise in (batch, x))
    expected = keras.ops.convert_to_numpy(calibrate_keras(net, [batch])(x, training=False))
    live = _structure(read_live(net))
    with tempfile.TemporaryDirectory() as folder:
        net.save(Path(folder, "source.keras"))
        del net
        model = read_file(Path(folder, "source.keras"))
        emit(model).write(Path(folder))
        with torch.no_grad():
            module = runpy.run_path(str(Path(folder, "model.py")))["load"]()
            found = module(torch.tensor(x.transpose(0, 3, 1, 2))).numpy()
    size = np.abs(expected).max()
    error, spread = float(np.abs(expected - found).max() / size), float(np.abs(expected[0] - expected[1]).max() / size)
    passed = error <= LIMIT and spread > 100 * LIMIT and live == _structure(model)
    return {"passed": passed, "error": error, "spread": spread, "nodes": len(model.graph.nodes)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="all of them, if none is given")
    parser.add_argument("--results", type=Path, default=Path("keras-sweep.jsonl"))
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no model after this long")
    arguments = parser.parse_args()
    deadline = time.monotonic() + arguments.seconds
    lines = arguments.results.read_text().splitlines() if arguments.results.exists() else []
    rows = {row["name"]: row for row in map(json.loads, lines)}
    wanted = arguments.names or names()
    for name in wanted:
        if name not in rows and time.monotonic() < deadline:
            try:
                result = measure(name)
            except Exception as error:  # one model's failure is a result, and must not end the sweep
                result = {"passed": False, "failure": f"{type(error).__name__}: {error}"[:600]}
            rows[name] = {"name": name, **result}
            with arguments.results.open("a") as file:
                print(json.dumps(rows[name]), file=file)
            print(name, result, flush=True)
            gc.collect()
    done = [rows[name] for name in wanted if name in rows]
    passed = [row["error"] for row in done if row["passed"]]
    print(f"{len(passed)} passed, {len(done) - len(passed)} failed, {len(wanted) - len(done)} to do")
    print(f"Errors of those that passed: median {np.median(passed or 0):.1e}, largest {max(passed, default=0):.1e}")
    raise SystemExit(len(passed) != len(wanted))


if __name__ == "__main__":
    main()
