"""Keras 1's classes and config keys, as Keras 2 spells them."""

import re
from typing import Any

from weightport.backends.keras.read.network import Layer, Refusal

_CLASSES = {
    "Convolution1D": "Conv1D",
    "Convolution2D": "Conv2D",
    "Convolution3D": "Conv3D",
    "AtrousConvolution1D": "Conv1D",
    "AtrousConvolution2D": "Conv2D",
    "SeparableConvolution2D": "SeparableConv2D",
    "Deconvolution2D": "Conv2DTranspose",
}
_KEYS = {
    "output_dim": "units",
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "atrous_rate": "dilation_rate",
    "border_mode": "padding",
    "bias": "use_bias",
    "pool_length": "pool_size",
    "length": "size",
    "p": "rate",
    "sigma": "stddev",
}
_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum", "concat": "Concatenate", "dot": "Dot"}
_WINDOW = ("nb_row", "nb_col", "kernel_dim1", "kernel_dim2", "kernel_dim3")
_FORGETFUL = re.compile(r"(ZeroPadding|UpSampling|Cropping|Global\w+Pooling)[23]D")
_UNUSED = re.compile(r"(\w+_)?init|input_dim|input_length")


def upgrade(kind: str, config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    if kind == "Merge":
        return _merge(config)
    new = {_KEYS.get(key, key): value for key, value in config.items() if not _UNUSED.fullmatch(key)}
    if window := [new.pop(key) for key in _WINDOW if key in new]:
        new["kernel_size"] = window
    if "dim_ordering" in new:
        ordering = new.pop("dim_ordering")
        new["data_format"] = "channels_first" if ordering == "th" else "channels_last" if ordering == "tf" else ordering
    if kind == "ZeroPadding2D" and isinstance(sides := new.get("padding"), list) and len(sides) == 4:
        new["padding"] = [sides[:2], sides[2:]]
    return _CLASSES.get(kind, kind), new


def fill_in_ordering(layers: list[Layer]) -> None:
    """Some layers left the order of their axes out of their config. It was a global setting, which the others show."""
    if any(layer.config.get("data_format") == "channels_first" for layer in layers):
        for layer in layers:
            if _FORGETFUL.fullmatch(layer.kind):
                layer.config.setdefault("data_format", "channels_first")


def _merge(config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    mode = config.get("mode")
    if not isinstance(mode, str) or mode not in _MERGES or "layers" in config:
        raise Refusal("only a Merge of tensors by sum, mul, ave, max, concat or dot is supported")
    arguments = {"concat": {"axis": config.get("concat_axis", -1)}, "dot": {"axes": config.get("dot_axes", -1)}}
    return _MERGES[mode], arguments.get(mode, {})
