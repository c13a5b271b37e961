"""Seeded weights for a live model, scaled in one forward pass so that its outputs depend on its inputs.

A deep network at its default initialisation gives one output for every input, and its batch norms do nothing, so two
such networks agree whatever is wrong with either. Here every convolution and dense layer gets a result of unit size,
and every batch norm gets statistics near those of its input, with a gamma and a beta that matter.
"""

import math
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from weightport.ir.shapes import Ints, Shape
from weightport.ir.weights import Array

_BATCH = 4
_FREE_SIZE = 96


def sample(shape: Shape, batch: int = _BATCH, seed: int = 0) -> Array:
    """Noise of unit size. Samples differ in contrast and in their mean along each axis, which pooling leaves intact."""
    rng = np.random.default_rng(seed)
    sizes = [n or _FREE_SIZE for n in shape]
    x = rng.standard_normal((batch, *sizes)) * rng.uniform(0.4, 1.1, (batch, *[1] * len(sizes)))
    for axis in range(len(sizes)):
        x += 0.35 * rng.standard_normal((batch, *(n if i == axis else 1 for i, n in enumerate(sizes))))
    return x.astype(np.float32)


def _draw(rng: np.random.Generator, role: str, shape: Ints) -> Array:
    # A positive beta keeps most ReLUs open. At zero, a deep normalised network is chaotic and amplifies rounding.
    ranges = {"gamma": (0.6, 1.2), "beta": (0.2, 1.2), "bias": (-0.2, 0.3), "alpha": (0.05, 0.4), "kernel": (-1, 1)}
    # A large free tensor is usually summed over, as capsules' transforms are, and would saturate what follows.
    bound = min(0.3, 60 / math.sqrt(math.prod(shape) or 1))
    low, high = ranges.get(role, (-bound, bound))
    return np.asarray(rng.random(shape, dtype=np.float32) * (high - low) + low, dtype=np.float32)


def _gain(y: Array) -> float:
    size = math.sqrt(np.mean(np.square(y, dtype=np.float64)))
    return 1 / size if 0 < size < math.inf else 1.0


def _statistics(rng: np.random.Generator, x: Array, axis: int) -> tuple[Array, Array]:
    channels = np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis]).astype(np.float64)
    # The floor keeps a channel that barely varies in this batch from blowing up on other inputs.
    variance = channels.var(axis=0) + 0.1 * np.mean(np.square(channels)) + 1e-6
    mean = channels.mean(axis=0) + np.sqrt(variance) * rng.uniform(-0.1, 0.1, len(variance))
    return mean.astype(np.float32), (variance * rng.uniform(0.8, 1.2, len(variance))).astype(np.float32)


def to_array(tensor: Any) -> Array:
    return np.asarray(tensor.detach().cpu().float() if hasattr(tensor, "detach") else tensor, dtype=np.float32)


def calibrate_torch(module: Any, *shapes: Shape, seed: int = 0) -> Any:
    """Give a module new weights in place, and return it in eval mode. `shapes` are its inputs', without batch."""
    import torch
    from torch import nn

    rng = np.random.default_rng(seed)
    pending = set(module.modules())  # a shared layer is fitted at its first call

    def scale(layer: Any, inputs: Any, y: Any) -> Any:
        if layer not in pending:
            return y
        pending.remove(layer)
        layer.weight.mul_(_gain(to_array(y)))
        return layer.forward(*inputs)

    def measure(layer: Any, inputs: Any) -> None:
        if layer in pending:
            pending.remove(layer)
            mean, variance = _statistics(rng, to_array(inputs[0]), 1)
            layer.running_mean.copy_(torch.from_numpy(mean))
            layer.running_var.copy_(torch.from_numpy(variance))

    hooks = []
    with torch.no_grad():
        for layer in module.eval().modules():
            roles = {}
            if isinstance(layer, nn.modules.conv._ConvNd | nn.Linear):
                roles = {"weight": "kernel", "bias": "bias"}
                hooks.append(layer.register_forward_hook(scale))
            elif isinstance(layer, nn.modules.batchnorm._NormBase | nn.LayerNorm | nn.GroupNorm):
                roles = {"weight": "gamma", "bias": "beta"}
                if getattr(layer, "running_mean", None) is not None:
                    hooks.append(layer.register_forward_pre_hook(measure))
            elif isinstance(layer, nn.PReLU):
                roles = {"weight": "alpha"}
            roles |= {"gain": "gamma", "scale": "gamma"}  # near zero, these would shut off the signal
            for name, weight in layer.named_parameters(recurse=False):
                weight.copy_(torch.from_numpy(_draw(rng, roles.get(name, name), weight.shape)))
        try:
            module(*(torch.from_numpy(sample(shape, seed=seed + i)) for i, shape in enumerate(shapes)))
        finally:
            for hook in hooks:
                hook.remove()
        # Attention uses its matrices without calling their layers. Unscaled, they make its softmax a hard choice.
        for layer in pending:
            matrix = layer.weight if isinstance(layer, nn.Linear) else getattr(layer, "in_proj_weight", None)
            if matrix is not None:
                matrix.div_(matrix.std() * math.sqrt(matrix.shape[1]))
    return module


def _keras_role(variable: Any) -> str:
    name: str = variable.name.rpartition("/")[2].partition(":")[0]
    return "kernel" if name.endswith("kernel") else name


def _keras_call(layer: Any, rng: np.random.Generator) -> Callable[..., Any]:
    """What stands in for a layer's `call` once, to fit it to its input."""
    own = {_keras_role(variable): variable for variable in layer.weights}  # of two kernels, the last

    def call(x: Any, *args: Any, **kwargs: Any) -> Any:
        del vars(layer)["call"]
        if "kernel" in own:
            activation, layer.activation = layer.activation, None
            own["kernel"].assign(own["kernel"] * _gain(to_array(layer.call(x, *args, **kwargs))))
            layer.activation = activation
        else:
            mean, variance = _statistics(rng, to_array(x), int(np.ravel(layer.axis)[0]))
            own["moving_mean"].assign(mean)
            own["moving_variance"].assign(variance)
        return layer.call(x, *args, **kwargs)

    return call


def calibrate_keras(model: Any, inputs: Sequence[Array] | None = None, seed: int = 0, free: Container[str] = ()) -> Any:
    """Give a built Keras 2 or 3 model new weights in place, and return it. `inputs` replace noise of unit size.

    `free` names the layers whose kernel only stands for a free tensor, and so is not to be scaled.
    """
    rng = np.random.default_rng(seed)
    layers = [layer for layer in model._flatten_layers() if not list(layer._flatten_layers(include_self=False))]
    for layer in layers:
        roles = ["value" if layer.name in free else _keras_role(variable) for variable in layer.weights]
        for role, variable in zip(roles, layer.weights, strict=True):
            if role not in ("mean", "variance", "count", "moving_mean", "moving_variance"):
                variable.assign(_draw(rng, role, tuple(variable.shape)))
        if "moving_mean" in roles or ("kernel" in roles and hasattr(layer, "activation")):
            vars(layer)["call"] = _keras_call(layer, rng)
    inputs = inputs or [sample(tuple(x.shape)[1:], seed=seed + i) for i, x in enumerate(model.inputs)]
    try:
        model(list(inputs) if len(inputs) > 1 else inputs[0], training=False)
    finally:
        for layer in layers:
            vars(layer).pop("call", None)
    return model
