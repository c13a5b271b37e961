"""Fuzz the Keras config reader with atheris (`pip install atheris`).

    python -m tools.fuzz_keras_config -max_total_time=120

Bytes choose edits to the JSON tree of a valid config.
An edited config has to be refused with a `WeightportError`, or give a graph that survives its own JSON form.
"""

import copy
import json
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from tools.fuzzing import places

ODD_VALUES: list[Any] = [
    None, True, False, 0, 1, -1, 2, 3, -7, 2**31, 10**400, 0.5, -0.0, 1e308, float("inf"), float("nan"), "", "same",
    "channels_first", "x", "...", [], [[]], [0], [1, 1], [-1, -1], [None], [None, 0], [1, 2, 3], [[1, 2], [3]], ["a"],
    ["x", 0, 0], {}, {"class_name": "__ellipsis__"}, {"start": 1, "stop": None, "step": -1}, {"config": {}},
]  # fmt: skip


@cache
def configs() -> list[Any]:
    """The configs of the models in the reader's own tests, without the settings that it passes over."""
    import keras
    import tf_keras

    from tests.backends.keras.read import customary, handmade, test_keras2, test_layers
    from tests.backends.keras.read.parity import functional
    from weightport.backends.keras.read.arguments import is_irrelevant

    def relevant(data: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in data.items() if not is_irrelevant(key) and key != "registered_name"}

    nets = [functional(keras, *row) for row in test_layers.ROWS.values()]
    nets += [
        functional(tf_keras, *row) for row in (*test_keras2.ROWS.values(), (test_keras2.IMAGE, test_keras2.raw_ops))
    ]
    nets += [build(library) for build in customary.MODELS[:4] for library in (keras, tf_keras)]
    return [handmade.KERAS_1, *(json.loads(net.to_json(), object_hook=relevant) for net in nets)]


def edited(seeds: list[Any], below: Callable[[int], int]) -> Any:
    """One of the configs after a few edits. `below(n)` picks a number under `n`."""
    config = json.loads(json.dumps(seeds[below(len(seeds))]))
    for _ in range(1 + below(3)):
        found = list(places(config))
        if not found:
            break
        (holder, key), kind = found[below(len(found))], below(8)
        if kind == 0:
            del holder[key]
            continue
        donors = list(places(seeds[below(len(seeds))])) if kind < 4 else []
        donors = [place for place in donors if kind == 1 or place[1] == key]
        donor, at = donors[below(len(donors))] if donors else (ODD_VALUES, below(len(ODD_VALUES)))
        holder[key] = copy.deepcopy(donor[at])
    return config


def accepts(config: Any) -> bool:
    from weightport.backends.keras.read.files import Saved
    from weightport.backends.keras.read.saved import read_saved
    from weightport.errors import WeightportError
    from weightport.ir.serial import from_json, to_json

    try:
        graph = read_saved(Saved(config)).graph
    except WeightportError:
        return False
    assert from_json(json.loads(json.dumps(to_json(graph), allow_nan=False))) == graph
    return True


def main() -> None:
    import atheris

    with atheris.instrument_imports(include=["weightport"]):
        import weightport.backends.keras.read  # noqa: F401
    seeds = configs()

    def one_input(data: bytes) -> None:
        provider = atheris.FuzzedDataProvider(data)
        accepts(edited(seeds, lambda n: provider.ConsumeIntInRange(0, n - 1)))

    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
