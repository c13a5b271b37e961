"""by_hand.py MODEL.keras OUT: the work of a porting script, short of its table of names and its PyTorch class."""

import sys

import keras
import torch
from safetensors.torch import save_file

axes = {2: (1, 0), 4: (3, 2, 0, 1)}
state = {}
for index, array in enumerate(keras.saving.load_model(sys.argv[1]).get_weights()):
    state[str(index)] = torch.from_numpy(array.transpose(axes.get(array.ndim)).copy())
save_file(state, sys.argv[2])
