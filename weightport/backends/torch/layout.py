"""PyTorch's names and layouts for the IR's weights."""

from weightport.ir import ops
from weightport.ir.shapes import Ints, identity, invert, permute
from weightport.ir.weights import Weight

ROLES = {
    "kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "mean": "running_mean",
    "variance": "running_var",
    "alpha": "weight",
    "value": "weight",
}


def _axes(op: ops.Op, role: str, rank: int) -> Ints:
    """The transposition to PyTorch's layout."""
    if role == "kernel" and isinstance(op, ops.ConvTranspose):
        return (rank - 2, rank - 1, *range(rank - 2))
    if role == "kernel":
        return (rank - 1, rank - 2, *range(rank - 2))
    return (rank - 1, *range(rank - 1)) if role == "alpha" else identity(rank)


def per_channel(op: ops.PRelu) -> bool:
    return all(size == 1 for size in op.shape[:-1])


def to_torch(op: ops.Op, role: str, weight: Weight) -> Weight:
    if isinstance(op, ops.PRelu) and per_channel(op):
        return weight.reshape(op.shape[-1:])
    return weight.transpose(_axes(op, role, len(weight.shape)))


def from_torch(op: ops.Op, role: str, weight: Weight, shape: Ints) -> Weight:
    """The inverse of `to_torch`. `shape` is the IR's; a weight of another rank is left for the caller to name."""
    if isinstance(op, ops.PRelu) and per_channel(op) and weight.shape == shape[-1:]:
        return weight.reshape(shape)
    return weight.transpose(invert(_axes(op, role, len(shape)))) if len(weight.shape) == len(shape) else weight


def torch_shape(op: ops.Op, role: str, shape: Ints) -> Ints:
    return shape[-1:] if isinstance(op, ops.PRelu) and per_channel(op) else permute(shape, _axes(op, role, len(shape)))
