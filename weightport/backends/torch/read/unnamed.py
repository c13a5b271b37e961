"""Matching the layers of a checkpoint whose author gave them other names, by their shapes and their order."""

import re
from collections.abc import Mapping
from itertools import dropwhile

from weightport.backends.torch.layout import ROLES
from weightport.backends.torch.read.keys import COUNTER, Shapes, fit_keys
from weightport.ir.shapes import Ints
from weightport.ir.weights import Weight

Signature = tuple[tuple[str, Ints], ...]
Layers = dict[str, dict[str, str]]  # each layer's keys, by their last part


def _layers(keys: list[str]) -> Layers:
    layers: Layers = {}
    for key in keys:
        name, _, leaf = key.rpartition(".")
        if leaf in ROLES.values():
            layers.setdefault(name, {})[leaf] = key
        elif leaf != COUNTER:
            layers[key] = {"weight": key}  # a free parameter
    return layers


def _signature(layer: dict[str, str], shapes: Shapes) -> Signature:
    return tuple(sorted((leaf, tuple(dropwhile(lambda n: n == 1, shapes[key]))) for leaf, key in layer.items()))


def _kinds(layers: Layers, shapes: Shapes) -> dict[bool, list[Signature]]:
    """Authors declare their norms beside their convolutions or after them all, so each kind has its own order."""
    kinds: dict[bool, list[Signature]] = {False: [], True: []}
    for layer in layers.values():
        kinds["running_mean" in layer].append(_signature(layer, shapes))
    return kinds


def _by_number(key: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]{1,9})", key))]


def renamed(saved: Mapping[str, Weight], wanted: Shapes) -> tuple[Mapping[str, Weight], tuple[str, ...]]:
    """A checkpoint under the wanted keys, with a note; or as it is, if its keys fit or its layers cannot be told.

    Layers of one shape go by their order, but only if the order of all the others agrees too.
    """
    if len(fit_keys(list(saved), list(wanted))) == len(wanted):
        return saved, ()
    # The safetensors library sorts keys as text, which loses the order of declaration and puts 10 before 2.
    keys = sorted(saved, key=_by_number) if list(saved) == sorted(saved) else list(saved)
    shapes = {key: weight.shape for key, weight in saved.items()}
    theirs, ours = _layers(keys), _layers(list(wanted))
    alike = False
    for given, needed in zip(_kinds(theirs, shapes).values(), _kinds(ours, wanted).values(), strict=True):
        repeats = len(set(needed)) < len(needed)
        if sorted(given) != sorted(needed) or (repeats and given != needed):
            return saved, ()
        alike |= repeats
    queues: dict[Signature, list[dict[str, str]]] = {}
    for layer in reversed(theirs.values()):
        queues.setdefault(_signature(layer, shapes), []).append(layer)
    weights: dict[str, Weight] = {}
    for layer in ours.values():
        match = queues[_signature(layer, wanted)].pop()
        weights |= {key: saved[match[leaf]].reshape(wanted[key]) for leaf, key in layer.items()}
    how = ", and those of one shape by their order in the file" if alike else ""
    return weights, (f"The file has other names for its layers, so they were matched by their shapes{how}.",)
