"""via_nobuco.py FOLDER OUT: PyTorch to Keras through nobuco, without its layer-by-layer validation."""

import sys
from pathlib import Path

import nobuco
import torch
from torch_source import load

module, shape = load(Path(sys.argv[1]))
nobuco.pytorch_to_keras(module, [torch.rand(1, *shape)], full_validation=False).save(sys.argv[2])
