"""Reading PyTorch checkpoints and modules. Only pickles and live modules need torch."""

from weightport.backends.torch.read.checkpoint import read_checkpoint, sniff
from weightport.backends.torch.read.keys import fit_keys
from weightport.backends.torch.read.weights import load_checkpoint, read_weights

__all__ = ["fit_keys", "load_checkpoint", "read_checkpoint", "read_weights", "sniff"]
