"""A checkpoint put onto a graph, or into a live module."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from weightport.backends.torch.layout import ROLES, from_torch, torch_shape
from weightport.backends.torch.read.checkpoint import read_checkpoint
from weightport.backends.torch.read.keys import COUNTER, account
from weightport.backends.torch.read.unnamed import renamed
from weightport.errors import WeightportError
from weightport.ir import ops
from weightport.ir.graph import Node, Probe
from weightport.ir.model import Model
from weightport.ir.shapes import channels_first, channels_last
from weightport.ir.weights import Weight


def _key(node: Node, role: str) -> str:
    return node.name if isinstance(node.op, ops.Parameter) else f"{node.name}.{ROLES[role]}"


def _as_emitted(model: Model) -> dict[str, Weight]:
    """The steps to PyTorch's layout, by weight, for a graph where these depend on more than each weight's own op.

    A PyTorch model flattens channel by channel, so the layers after a flatten in another order have other rows.
    """
    graph = model.graph
    flattens = [node.op.order for node in graph.nodes if isinstance(node.op, ops.Flatten)]
    norms = [node.op.axes for node in graph.nodes if isinstance(node.op, ops.LayerNorm)]
    if all(order == channels_first(len(order) + 1)[1:] for order in flattens) and all(len(a) == 1 for a in norms):
        return {}
    from weightport.backends.torch.emit import emit

    return {str(weight.origin): weight for weight in emit(model.blank()).weights.values()}


def read_weights(model: Model, path: str | Path, droppable: Sequence[str] = (), any_names: bool = False) -> Model:
    """A model with the weights of a checkpoint whose keys follow the names of its nodes, unless `any_names`."""
    graph, emitted = model.graph, _as_emitted(model)
    slots = [(node, role, shape) for node in graph.nodes if not node.tied for role, shape in graph.roles(node).items()]
    wanted = {
        _key(node, role): emitted[node.key(role)].shape if emitted else torch_shape(node.op, role, shape)
        for node, role, shape in slots
    }
    saved, matched = renamed(read_checkpoint(path), wanted) if any_names else (read_checkpoint(path), ())
    found, notes = account(saved, wanted, path, droppable)
    stored = {}
    for node, role, shape in slots:
        # The origin is the key in the framework's own class, which `load_checkpoint` fills under the same names.
        key = _key(node, role)
        weight = Weight(wanted[key], found[key].array, key)
        if emitted:
            stored[node.key(role)] = weight.then(partial(emitted[node.key(role)].unarrange, shape), shape)
        else:
            stored[node.key(role)] = from_torch(node.op, role, weight, shape)
    nodes = tuple(
        replace(node, origin=Probe(node.name, 0, channels_last(len(node.shape))))
        if graph.roles(node) and node.inputs and not node.tied
        else node
        for node in graph.nodes
    )
    return replace(model, graph=replace(graph, nodes=nodes), stored=stored, notes=(*model.notes, *matched, *notes))


def load_checkpoint(module: Any, path: str | Path, droppable: Sequence[str] = ()) -> tuple[str, ...]:
    """Load a checkpoint into a module, strictly. Returns notes on what was renamed or left out."""
    import torch

    state = module.state_dict(keep_vars=True)
    if lazy := next(filter(lambda key: torch.nn.parameter.is_lazy(state[key]), state), None):
        raise WeightportError(f"{lazy!r} is lazy, and has no shape until its layer is called. Give --input-shape.")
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
