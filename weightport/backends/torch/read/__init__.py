"""Reading PyTorch checkpoints and modules. Only pickles and live modules need torch."""

from collections.abc import Sequence
from typing import Any

from weightport.backends.torch.read.checkpoint import read_checkpoint, sniff
from weightport.backends.torch.read.keys import fit_keys
from weightport.backends.torch.read.weights import load_checkpoint, read_weights
from weightport.ir.model import Model

__all__ = ["fit_keys", "load_checkpoint", "read_checkpoint", "read_live", "read_weights", "sniff"]


def read_live(module: Any, input_shapes: Sequence[Sequence[int]]) -> Model:
    """What a module computes in eval mode on inputs of these shapes, which are without the batch."""
    from weightport.backends.torch.read.live import read_module  # a conversion from a checkpoint need not load these

    return read_module(module, input_shapes)
