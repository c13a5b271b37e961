"""The target's weights, from the source's: with the differences between matched layers made up for exactly."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from weightport.backends import flatten
from weightport.ir import ops
from weightport.ir.graph import Graph, Node
from weightport.ir.match import Mismatch, Pair
from weightport.ir.shapes import Ints
from weightport.ir.weights import Array, Weight

_NEUTRAL = {"bias": 0.0, "beta": 0.0, "gamma": 1.0}


@dataclass
class Absorbed:
    """`weights` go by the name of the target's node, then by role, and are in the IR's layout.

    `changed` names the source's nodes whose results differ from their partners', until a later layer undoes that.
    `counts` says how often each kind of difference was met.
    """

    weights: dict[str, dict[str, Weight]] = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)


def _scaled(weight: Weight, gain: Array) -> Weight:
    return Weight(weight.shape, lambda: weight.array() * gain)


def _flatten_orders(source: Graph, stored: dict[str, Weight], pairs: Sequence[Pair], result: Absorbed) -> None:
    """Rearrange the weights that follow each flatten for the order that the target flattens in."""
    orders: dict[str, Ints] = {}
    for ours, theirs in pairs:
        if isinstance(theirs.op, ops.Flatten) and orders.setdefault(ours.name, theirs.op.order) != theirs.op.order:
            raise Mismatch(f"the target has flattens in two orders where the source has only {ours.name!r}")
    for name, order in orders.items():
        moved = flatten.absorb(source, source[name], order, stored)
        if moved is None:
            raise Mismatch(f"the target flattens in another order than {name!r}, and no dense layer can undo that")
        if moved:
            result.changed |= moved
            result.counts["flatten order"] += 1


def _batch_norm(target: Graph, ours: Node, theirs: Node, result: Absorbed) -> None:
    """Make up for another epsilon, and for a scale, an offset or an earlier bias that the target lacks."""
    assert isinstance(ours.op, ops.BatchNorm) and isinstance(theirs.op, ops.BatchNorm)
    before = target[theirs.inputs[0]]
    weights, earlier = result.weights[theirs.name], result.weights[before.name]
    alone = target.sole_reader(before.name) is not None
    shift = ours.op.epsilon - theirs.op.epsilon
    differences = {
        "bias before a batch norm": alone and "bias" in earlier and "bias" not in target.roles(before),
        "batch norm's epsilon": np.float32(ours.op.epsilon) != np.float32(theirs.op.epsilon),
        "batch norm's scale": ours.op.scale and not theirs.op.scale,
        "batch norm's offset": ours.op.center and not theirs.op.center,
    }
    if not any(differences.values()):
        return
    result.counts.update(filter(differences.get, differences))
    values = {role: weight.array().astype(np.float64) for role, weight in weights.items()}
    mean, variance = values["mean"], values["variance"]
    gamma, beta = values.get("gamma", np.ones_like(mean)), values.get("beta", np.zeros_like(mean))
    spread = np.sqrt(variance + ours.op.epsilon)
    if differences["bias before a batch norm"]:
        mean = mean - earlier.pop("bias").array()
        result.changed.add(ours.inputs[0])
    if differences["batch norm's offset"]:
        if (beta[gamma == 0] != 0).any():
            raise Mismatch(f"{ours.name!r} has a constant channel, and the target's {theirs.name!r} has no offset")
        mean = mean - beta * spread / np.where(gamma == 0, 1, gamma)

    # A variance stays positive; what it cannot take of a larger epsilon goes into the gain.
    variance = np.maximum(variance + shift, 0)
    gain = gamma * np.sqrt(variance + theirs.op.epsilon) / spread
    if not theirs.op.scale and not np.allclose(gain, 1, rtol=1e-12, atol=0):
        if alone and isinstance(before.op, ops.Conv | ops.Dense):
            earlier |= {role: _scaled(weight, gain) for role, weight in earlier.items()}
            mean = mean * gain
            result.changed.add(ours.inputs[0])
        elif (gamma > 0).all():
            variance = (spread / gamma) ** 2 - theirs.op.epsilon
        else:
            raise Mismatch(f"{ours.name!r} has a scale that is not positive, and the target's {theirs.name!r} has none")
    fitted = {"gamma": gain, "beta": beta, "mean": mean, "variance": variance}
    result.weights[theirs.name] = {role: Weight.of(fitted[role]) for role in target.roles(theirs)}


def absorb(source: Graph, stored: Mapping[str, Weight], target: Graph, pairs: Sequence[Pair]) -> Absorbed:
    result, stored = Absorbed(), dict(stored)
    _flatten_orders(source, stored, pairs, result)
    result.weights = {b.name: {role: stored[a.key(role)] for role in source.roles(a)} for a, b in pairs}
    for ours, theirs in pairs:
        if isinstance(ours.op, ops.BatchNorm):
            _batch_norm(target, ours, theirs, result)
    for ours, theirs in pairs:
        weights, roles = result.weights[theirs.name], target.roles(theirs)
        for role in sorted(weights.keys() - roles.keys()):
            if (weights.pop(role).array() != _NEUTRAL[role]).any():
                raise Mismatch(f"the source's {ours.name!r} has a {role}, and the target's {theirs.name!r} has none")
        for role in sorted(roles.keys() - weights.keys()):
            weights[role] = Weight.of(np.full(roles[role], _NEUTRAL[role], np.float32))
            result.counts[f"{role} that the source lacks"] += 1
    return result
