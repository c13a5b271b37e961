"""TensorFlow's ops in Keras 2 models, as the `keras.ops` that do the same. The names are data: nothing is imported."""

import base64
import binascii
import re
from typing import Any

from weightport.backends.keras.read.network import Layer, Refusal

LAYERS = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
_Call = tuple[str, list[Any], dict[str, Any]]

_BINARY = {
    "add": "Add", "subtract": "Subtract", "multiply": "Multiply", "divide": "Divide", "truediv": "Divide",
    "realdiv": "Divide", "pow": "Power", "maximum": "Maximum", "minimum": "Minimum", "greater": "Greater",
    "less": "Less", "greater_equal": "GreaterEqual", "less_equal": "LessEqual", "floordiv": "FloorDivide",
    "floor_div": "FloorDivide", "squared_difference": "SquaredDifference",
}  # fmt: skip
_ALIKE = """
    abs square sqrt rsqrt exp log erf sin cos floor sign tanh sigmoid relu relu6 elu selu softplus softsign softmax
    log_softmax reciprocal ones_like zeros_like cast stop_gradient squeeze depth_to_space space_to_depth shape
"""
_ALIKE_AS_FUNCTIONS = """
    negative silu gelu log_sigmoid log1p expand_dims unstack stack roll repeat moments norm add_n einsum
    local_response_normalization
"""
_CLASSES = {name: name.title().replace("_", "") for name in f"{_ALIKE} {_ALIKE_AS_FUNCTIONS}".split()}
_POOL = "ksize=pool_size"

# Each function's op, and the arguments that it spells differently.
FUNCTIONS = {
    **{function: f"{op} x=x1 y=x2" for function, op in _BINARY.items()},
    **_CLASSES,
    "convert_to_tensor": "ConvertToTensor",
    **{f"reduce_{kind}": kind.title() for kind in ("mean", "sum", "max", "min", "std")},
    "reduce_variance": "Var",
    "swish": "Silu",
    "leaky_relu": "LeakyRelu alpha=negative_slope",
    "identity": "Copy",
    "bias_add": "Add bias=x2",
    "clip_by_value": "Clip clip_value_min=x_min clip_value_max=x_max",
    "where": "Where x=x1 y=x2",
    "concat": "Concatenate",
    "reshape": "Reshape shape=newshape",
    "transpose": "Transpose perm=axes",
    "pad": "Pad paddings=pad_width",
    "split": "SplitV num_or_size_splits=sizes",
    "getitem": "GetItem slice_spec=key",
    "slice": "Slice begin=start_indices size=shape",
    "gather": "Take",
    "reverse": "Flip",
    "tile": "Tile multiples=repeats",
    "matmul": "Matmul b=y",
    "tensordot": "Tensordot b=y",
    "keras.backend.batch_flatten": "BatchFlatten",
    "image.extract_patches": "ExtractPatches sizes=size rates=dilation_rate",
    "image.per_image_standardization": "PerImageStandardization",
    "image.rgb_to_grayscale": "RGBToGrayscale",
    "image.grayscale_to_rgb": "GrayscaleToRgb",
    "l2_normalize": "Normalize",
    "image.resize": "Resize method=interpolation",
    "max_pool": f"MaxPool {_POOL}",
    "max_pool2d": f"MaxPool {_POOL}",
    "avg_pool": f"AveragePool {_POOL}",
    "avg_pool2d": f"AveragePool {_POOL}",
    "conv2d": "Conv filters=kernel filter=kernel dilations=dilation_rate",
    "depthwise_conv2d": "DepthwiseConv filter=kernel dilations=dilation_rate",
}  # fmt: skip

# A graph node's function, and the names of its inputs after the first.
RAW_OPS = {
    **dict.fromkeys(("Add", "AddV2", "BiasAdd"), "add y"),
    **dict.fromkeys(("MatMul", "BatchMatMul", "BatchMatMulV2"), "matmul b"),
    **{kind: f"reduce_{kind.lower()} axis" for kind in ("Mean", "Sum", "Max", "Min")},
    **{_CLASSES[function]: function for function in _ALIKE.split()},
    "Sub": "subtract y", "Mul": "multiply y", "RealDiv": "divide y", "Pow": "pow y", "Maximum": "maximum y",
    "Minimum": "minimum y", "Greater": "greater y", "SquaredDifference": "squared_difference y", "Neg": "negative",
    "FloorDiv": "floordiv y", "LeakyRelu": "leaky_relu", "Identity": "identity",
    "Reshape": "reshape shape", "Transpose": "transpose perm", "ExpandDims": "expand_dims axis",
    "Pad": "pad paddings", "PadV2": "pad paddings constant_values", "MirrorPad": "pad paddings",
    "Slice": "slice begin size", "ReverseV2": "reverse axis", "Tile": "tile multiples",
    "GatherV2": "gather indices axis", "SplitV": "split num_or_size_splits axis", "Unpack": "unstack",
    "ResizeBilinear": "resize_bilinear size", "ResizeNearestNeighbor": "resize_nearest_neighbor size",
    "ConcatV2": "concat", "Pack": "stack", "AddN": "add_n", "Split": "split", "StridedSlice": "getitem",
}  # fmt: skip
_ATTRIBUTES = {"keep_dims": "keepdims", "squeeze_dims": "axis", "adj_x": "transpose_a", "adj_y": "transpose_b"}
_TYPES = re.compile(r"T\w*|SrcT|N|Index|out_type|Truncate|num_split|grad_[abxy]|_\w+")  # attributes that only restate
_SPELLINGS = {
    "NHWC": "channels_last", "NCHW": "channels_first", "SAME": "same", "VALID": "valid",
    "DT_FLOAT": "float32", "DT_DOUBLE": "float64", "DT_HALF": "float16",
}  # fmt: skip
_DEFAULTS = {"conjugate": False, "preserve_aspect_ratio": False, "batch_dims": 0, "use_cudnn_on_gpu": True}


def as_keras(layer: Layer, args: list[Any], kwargs: dict[str, Any]) -> _Call:
    """The op that one of these layers stands for, with its arguments."""
    if layer.kind == "TensorFlowOpLayer":
        function, args, kwargs = _raw(layer.config, args)
    elif isinstance(symbol := layer.config.get("function"), str):
        function = re.sub(r"^(compat\.v[12]\.)?(math\.|nn\.|linalg\.|__operators__\.)?", "", symbol)
        function = function.removeprefix("image.") if function.startswith("image.resize_") else function
        if symbol == "compat.v1.image.resize":
            raise Refusal("TensorFlow 1's `image.resize` is not supported")
    else:
        raise Refusal("does not name its function")
    kwargs = {
        key: _SPELLINGS.get(value, value) if isinstance(value, str) else value
        for key, value in kwargs.items()
        if key != "name"
        and (value is not None or key == "slice_spec")
        and not (key in _DEFAULTS and _DEFAULTS[key] == value)
    }
    if function in ("resize_bilinear", "resize_nearest_neighbor"):
        return "ResizeV1", args, kwargs | {"interpolation": function.split("_")[1]}
    if function not in FUNCTIONS:
        raise Refusal(f"TensorFlow's {function!r:.80} is not supported")
    op, *renames = FUNCTIONS[function].split()
    names = dict(rename.split("=") for rename in renames)
    return _adjusted(op, args, {names.get(key, key): value for key, value in kwargs.items()})


def _adjusted(op: str, args: list[Any], kwargs: dict[str, Any]) -> _Call:
    """Where TensorFlow's defaults and conventions are not Keras'."""
    if op == "Add" and kwargs.get("data_format") in (None, "channels_last"):
        kwargs.pop("data_format", None)
    elif op == "Gelu":
        kwargs.setdefault("approximate", False)
    elif op == "Take":
        kwargs.setdefault("axis", 0)
    elif op == "Einsum" and args:
        operands = kwargs.pop("inputs", args[1:])
        args, kwargs = operands if isinstance(operands, list) else [operands], kwargs | {"subscripts": args[0]}
    elif op == "Normalize":  # its epsilon bounds the sum of squares, not the norm
        epsilon = kwargs.get("epsilon", 1e-12)
        kwargs = {"axis": None} | kwargs | {"epsilon": abs(epsilon) ** 0.5 if isinstance(epsilon, float) else epsilon}
    elif op in ("MaxPool", "AveragePool", "Conv", "DepthwiseConv", "ExtractPatches"):
        for key in kwargs.keys() & {"pool_size", "size", "strides", "dilation_rate"}:
            match kwargs[key], kwargs.get("data_format"):
                case ([1, 1, *space], "channels_first") | ([1, *space, 1], "channels_last" | None) if len(space) == 2:
                    kwargs[key] = space
    return op, args, kwargs


def _raw(config: dict[str, Any], args: list[Any]) -> _Call:
    """A node of a TensorFlow graph, as early tf.keras stored it."""
    node = config.get("node_def")
    match {"attr": {}} | node if isinstance(node, dict) else None, config.get("constants", {}):
        case {"op": str(op), "attr": dict(given)}, dict(constants):
            attributes = {key: _attribute(value) for key, value in given.items()}
        case _:
            raise Refusal("its node_def is damaged")
    if op not in RAW_OPS:
        raise Refusal(f"TensorFlow's op {op!r:.80} is not supported")
    inputs = list(args[0]) if args and isinstance(args[0], list) else list(args)
    for position in sorted(constants, key=lambda key: (len(str(key)), str(key))):
        inputs.insert(int(position) if re.fullmatch("[0-9]{1,9}", str(position)) else len(inputs), constants[position])
    function, *names = RAW_OPS[op].split()
    kwargs = {_ATTRIBUTES.get(key, key): value for key, value in attributes.items() if not _TYPES.fullmatch(key)}
    match op, inputs:
        case "ConcatV2", [*tensors, axis]:
            return function, [tensors], kwargs | {"axis": axis}
        case (("Pack" | "AddN"), _):
            return function, [inputs], kwargs
        case "Split", [axis, x]:
            return function, [x], kwargs | {"axis": axis, "num_or_size_splits": attributes.get("num_split")}
        case "StridedSlice", [x, list(begin), list(end), list(strides)]:
            return function, [x], {"slice_spec": _strided_key(begin, end, strides, kwargs)}
        case _, [x, *others] if len(others) == len(names):
            if "DstT" in kwargs:
                kwargs["dtype"] = kwargs.pop("DstT")
            return function, [x], kwargs | dict(zip(names, others, strict=True))
    raise Refusal(f"TensorFlow's op {op!r} cannot take these {len(inputs)} inputs")


def _attribute(value: Any) -> Any:
    """In this JSON, integers are strings and strings are base64."""
    try:
        match value:
            case {"i": str(number) | int(number)}:
                return int(number)
            case {"s": str(packed)}:
                return base64.b64decode(packed).decode()
            case {"list": dict(items)} if isinstance(items.get("i", []), list):
                return [_attribute({"i": item}) for item in items.get("i", [])]
            case {"b": plain} | {"f": plain} | {"type": plain}:
                return plain
    except (ValueError, binascii.Error):
        raise Refusal(f"its attribute {value!r:.80} is damaged") from None
    return value


def _strided_key(begin: list[Any], end: list[Any], strides: list[Any], masks: dict[str, Any]) -> list[Any]:
    def marked(mask: str, axis: int) -> bool:
        bits = masks.get(f"{mask}_mask", 0)
        return isinstance(bits, int) and bool(bits >> axis & 1)

    key: list[Any] = []
    for axis, (start, stop, step) in enumerate(zip(begin, end, strides, strict=False)):
        whole = slice(None if marked("begin", axis) else start, None if marked("end", axis) else stop, step)
        special = [
            entry
            for mask, entry in (("ellipsis", ...), ("new_axis", None), ("shrink_axis", start))
            if marked(mask, axis)
        ]
        key.append(special[0] if special else whole)
    return key
