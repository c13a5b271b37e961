"""Convert every model of `keras.applications` to PyTorch, and compare each with its source.

    python -m tools.keras_sweep [NAME ...] [--results FILE] [--seconds N]

Weights are seeded and calibrated. Each model is saved as `.keras`, read from that file, written out and loaded as a
user would, and has to give the same graph when it is read live. Logits are compared. Results are appended to FILE as
they come, and a second run takes up what is missing there.
"""

import runpy
import tempfile
from pathlib import Path
from typing import Any

from tools.sweeping import Result, compared, sweep, sweep_parser
from weightport.backends.keras.read import read_file, read_live
from weightport.backends.torch.emit import emit
from weightport.ir.model import Model
from weightport.sources.calibration import calibrate_keras, sample

SHAPE = (96, 96, 3)


def names() -> list[str]:
    import keras

    return [name for name in dir(keras.applications) if name[0].isupper()]


def _structure(model: Model) -> list[Any]:
    return [(node.name, node.op, node.inputs) for node in model.graph.nodes]


def measure(name: str) -> Result:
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
    result = compared([expected], [found])
    return result | {"passed": result["passed"] and live == _structure(model), "nodes": len(model.graph.nodes)}


def main() -> None:
    parser = sweep_parser(__doc__, "keras-sweep.jsonl")
    parser.add_argument("names", nargs="*", help="all of them, if none is given")
    given = parser.parse_args()
    sweep(given.names or names(), measure, given)


if __name__ == "__main__":
    main()
