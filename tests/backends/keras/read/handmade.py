"""Keras files written without Keras: those of versions that no longer install, and those that it would not write."""

import json

import h5py
import numpy as np


def layer(kind, name, *reads, **config):
    nodes = [[[read, 0, 0, {}] for read in reads]] if reads else []
    return {"class_name": kind, "name": name, "config": {"name": name, **config}, "inbound_nodes": nodes}


def model(shape, *layers, **entry_config):
    """A functional model in Keras 2's form, from the input `x` to the last layer."""
    entry = layer("InputLayer", "x", batch_input_shape=[None, *shape], **entry_config)
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [[layers[-1]["name"], 0, 0]]}
    return {"class_name": "Model", "config": {"name": "net", "layers": [entry, *layers], **ends}}


KERAS_1 = model(
    (2, 6, 6),
    layer("Convolution2D", "conv", "x", nb_filter=2, nb_row=3, nb_col=3, border_mode="same", dim_ordering="th"),
    layer("Merge", "both", "conv", "x", mode="concat", concat_axis=1),
    layer("ZeroPadding2D", "pad", "both", padding=[1, 0, 0, 1], dim_ordering="th"),
)


def write_json(path, config):
    path.write_text(json.dumps(config))
    return path


def write_h5(path, config, weights, naming="param_{}", **attributes):
    """A legacy file: a whole model or, without a config, weights alone. `weights` has each layer's arrays."""
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes | ({"model_config": json.dumps(config)} if config else {}))
        root = file.create_group("model_weights") if config else file
        root.attrs["layer_names"] = np.array(list(weights), dtype="S")
        for name, arrays in weights.items():
            group = root.create_group(name)
            group.attrs["weight_names"] = np.array([naming.format(i) for i in range(len(arrays))], dtype="S")
            for i, array in enumerate(arrays):
                group[naming.format(i)] = np.float32(array)
    return path
