"""floor.py WEIGHTS.h5 OUT: copy each tensor to safetensors, which is the least that any converter has to do."""

import sys

import h5py
from safetensors.numpy import save_file

tensors = {}
with h5py.File(sys.argv[1]) as file:
    file.visititems(lambda name, item: tensors.update({name: item[...]}) if isinstance(item, h5py.Dataset) else None)
save_file(tensors, sys.argv[2])
