"""Weights in the target's own names and layout, and the file that it loads them from."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from weightport.into.absorb import Absorbed
from weightport.into.target import Target
from weightport.ir.match import Mismatch
from weightport.ir.weights import Weight


def native(target: Target, saved: Mapping[str, Any], absorbed: Absorbed) -> dict[str, Weight]:
    """A weight for each of the target's tensors that takes part in inference, under each of its names."""
    graph = target.model.graph
    found: dict[int, Weight] = {}
    for name, weights in absorbed.weights.items():
        for role, ours in weights.items():
            theirs = target.model.stored[graph[name].key(role)]
            variable = saved.get(theirs.origin or "")
            if variable is None or np.prod(variable.shape) != np.prod(theirs.shape):
                if not np.allclose(ours.array(), theirs.array(), rtol=1e-6, atol=0):
                    raise Mismatch(
                        f"the target's {name!r} has a {role} that is fixed or computed, and has other values"
                    )
                continue
            shape = tuple(variable.shape)
            weight = ours.then(partial(theirs.unarrange, shape), shape)
            earlier = found.setdefault(id(variable), weight)
            if earlier is not weight and not np.array_equal(earlier.array(), weight.array()):
                raise Mismatch(f"the target's {name!r} shares its {role} with another layer, and the source's does not")
    return {name: found[id(variable)] for name, variable in saved.items() if id(variable) in found}


def write_torch(saved: Mapping[str, Any], weights: Mapping[str, Weight], path: Path) -> None:
    """A strict load wants every tensor, so counters and unused heads keep their initial values."""
    from safetensors.numpy import save

    arrays = {key: weights[key].array() if key in weights else x.detach().cpu().numpy() for key, x in saved.items()}
    path.write_bytes(save({key: np.asarray(x, order="C") for key, x in arrays.items()}, {"format": "pt"}))


def write_keras(live: Any, saved: Mapping[str, Any], weights: Mapping[str, Weight], path: Path) -> None:
    """Keras writes this file itself, as it is loaded already and the target may have layers of its own."""
    for name in {id(saved[name]): name for name in weights}.values():
        saved[name].assign(np.asarray(weights[name].array(), order="C"))
    live.save_weights(str(path))
