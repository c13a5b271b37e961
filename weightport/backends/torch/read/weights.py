"""A checkpoint put onto a graph, or into a live module."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from weightport.backends.torch.layout import ROLES, from_torch, torch_shape
from weightport.backends.torch.read.checkpoint import read_checkpoint
from weightport.backends.torch.read.keys import COUNTER, account
from weightport.ir.graph import Probe
from weightport.ir.model import Model
from weightport.ir.shapes import channels_last
from weightport.ir.weights import Weight


def read_weights(model: Model, path: str | Path, droppable: Sequence[str] = ()) -> Model:
    """A model with the weights of a checkpoint whose keys follow the names of its nodes."""
    graph = model.graph
    slots = {
        f"{node.name}.{ROLES[role]}": (node, role, shape)
        for node in graph.nodes
        if not node.tied
        for role, shape in graph.roles(node).items()
    }
    wanted = {key: torch_shape(node.op, role, shape) for key, (node, role, shape) in slots.items()}
    found, notes = account(read_checkpoint(path), wanted, path, droppable)
    # The origin is the key in the framework's own class, which `load_checkpoint` fills under the same names.
    stored = {
        node.key(role): from_torch(node.op, role, Weight(wanted[key], found[key].array, key), shape)
        for key, (node, role, shape) in slots.items()
    }
    nodes = tuple(
        replace(node, origin=Probe(node.name, 0, channels_last(len(node.shape))))
        if graph.roles(node) and node.inputs and not node.tied
        else node
        for node in graph.nodes
    )
    return replace(model, graph=replace(graph, nodes=nodes), stored=stored, notes=(*model.notes, *notes))


def load_checkpoint(module: Any, path: str | Path, droppable: Sequence[str] = ()) -> tuple[str, ...]:
    """Load a checkpoint into a module, strictly. Returns notes on what was renamed or left out."""
    import torch

    state = module.state_dict(keep_vars=True)
    tensors = {k: v for k, v in state.items() if isinstance(v, torch.Tensor) and k.rpartition(".")[2] != COUNTER}
    # Safetensors keeps a tensor that two layers share under one of their names only.
    names: dict[int, list[str]] = {}
    for key, tensor in tensors.items():
        names.setdefault(id(tensor), []).append(key)
    shared = [key for keys in names.values() if len(keys) > 1 for key in keys]
    saved = read_checkpoint(path)
    shapes = {key: tuple(tensor.shape) for key, tensor in tensors.items()}
    found, notes = account(saved, shapes, path, droppable, shared)
    for keys in names.values():
        weight = next((found[key] for key in keys if key in found), None)
        if weight is None:
            account(saved, shapes, path, droppable, set(shared) - set(keys))
        else:
            state.update(dict.fromkeys(keys, torch.from_numpy(np.require(weight.arrange(weight.read()), None, "W"))))
    module.load_state_dict(state, strict=True)
    return notes
