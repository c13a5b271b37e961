"""Turn the JSON config of any Keras version into a `Network`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from weightport.backends.keras.read import keras1, tensorflow_ops
from weightport.backends.keras.read.arguments import is_irrelevant, policy_name
from weightport.backends.keras.read.layers import OPERATIONS
from weightport.backends.keras.read.network import Layer, Network, Ref, Refusal, Step, chain, leaves
from weightport.errors import WeightportError
from weightport.limits import MAX_NESTING, MAX_NODES, check_limit

MODELS = ("Sequential", "Functional", "Model", "Pipeline")
_OWN_MODULES = ("keras", "tf_keras", "tensorflow")
_SHAPE_KEYS = ("batch_input_shape", "batch_shape")
_CODE = (
    "is code, which weightport never runs from a file. Build the model in Python, and convert that: "
    "`weightport convert file.py:function --weights FILE`"
)
T = TypeVar("T")


def _need(kind: type[T], value: object, what: str) -> T:
    if not isinstance(value, kind):
        raise WeightportError(f"The Keras config is damaged: {what} cannot be {value!r:.80}. Save the model again.")
    return value


def _is_reference(data: object) -> bool:
    """Whether this is `[layer, call, output]`, with or without Keras 2's keyword arguments behind it."""
    return isinstance(data, list) and len(data) in (3, 4) and isinstance(data[0], str) and type(data[1]) is int


def _is_own(entry: dict[str, Any]) -> bool:
    module = entry.get("module")
    return "module" not in entry or (isinstance(module, str) and module.partition(".")[0] in _OWN_MODULES)


def _is_layer(data: object) -> bool:
    return isinstance(data, dict) and isinstance(data.get("config"), dict) and data.get("class_name") != "__lambda__"


def settings(config: dict[str, Any]) -> dict[str, Any]:
    """A layer's config as plain values. Of what does not matter to inference, only its presence is kept."""
    return {
        key: True if is_irrelevant(key) else _decode(value, None)
        for key, value in config.items()
        if key not in ("name", "trainable") and (value is not None or not is_irrelevant(key))
    }


def guess_version(config: dict[str, Any]) -> str:
    """The major version of the Keras that wrote a config, for the files that do not say."""
    pending: list[Any] = [config]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            if "batch_shape" in item or item.get("class_name") in ("__keras_tensor__", "DTypePolicy"):
                return "3"
            if "nb_filter" in item or ("output_dim" in item and "W_regularizer" in item):
                return "1"
            pending += item.values()
        elif isinstance(item, list):
            pending += item
    return "2"


def parse(data: dict[str, Any], major: int) -> Layer:
    """The model that a whole config describes."""
    if "class_name" not in data:  # a bare `get_config()`
        data = {"class_name": "Functional" if "input_layers" in data else "Sequential", "config": data}
    parser = _Parser(major)
    model = parser.layer(data, 0)
    if major < 3:  # the first releases of Keras 2 were alike
        keras1.fill_in_ordering([layer for namesakes in parser.unmarked.values() for layer in namesakes])
    if model.body is None:
        raise WeightportError(f"The model is of the class {model.kind!r:.80}, which {_CODE}.")
    return model


@dataclass
class _Parser:
    major: int
    shared: dict[int, Layer] = field(default_factory=dict)
    unmarked: dict[tuple[str, str], list[Layer]] = field(default_factory=dict)
    count: int = 0

    def layer(self, entry: Any, depth: int) -> Layer:
        check_limit("The nesting of models", depth, MAX_NESTING)
        self.count += 1
        check_limit("The number of layers", self.count, MAX_NODES)
        entry = _need(dict, entry, "a layer")
        if type(identity := entry.get("shared_object_id")) is int and identity in self.shared:
            return self.shared[identity]
        kind = _need(str, entry.get("class_name"), "a layer's class")
        config = entry.get("config")
        config = (
            {"layers": config} if isinstance(config, list) else _need(dict, config, f"the config of a {kind!r:.80}")
        )
        name = _need(str, entry.get("name") or config.get("name") or kind.lower(), "a layer's name")
        namesakes = self.unmarked.setdefault((name, kind), [])
        if type(identity) is int and len(namesakes) == 1 and self.major >= 3 and "module" in entry:
            # Keras 3 loses the mark of the first occurrence if that is in a nested model. Were this guess wrong,
            # the weights of the other layer would be left over, which is an error.
            return self.shared.setdefault(identity, namesakes[0])
        layer = Layer(name, kind, trainable=config.get("trainable") is not False)
        if kind in MODELS and _is_own(entry):
            layer.kind = "Functional" if kind == "Model" else kind
            read = self._functional if layer.kind == "Functional" else self._sequential
            layer.body = read(entry, config, depth + 1)
            check_limit("The number of layers", layer.calls, MAX_NODES)
        else:
            try:
                self._configure(layer, entry, config, depth + 1)
            except Refusal as refusal:
                layer.refusal = str(refusal)
                layer.config = {key: config.get(key) for key in _SHAPE_KEYS}  # it may be a Sequential's first layer
        if type(identity) is int:
            self.shared[identity] = layer
        else:
            namesakes.append(layer)
        return layer

    def _configure(self, layer: Layer, entry: dict[str, Any], config: dict[str, Any], depth: int) -> None:
        if layer.kind == "Lambda" or not _is_own(entry):
            raise Refusal(f"{layer.kind!r:.80} {_CODE}")
        if "module" in entry:
            layer.is_op = ".ops" in entry["module"] or ".activations.activations" in entry["module"]
        else:
            layer.is_op = self.major >= 3 and "trainable" not in config and layer.kind in OPERATIONS
        if not layer.is_op and layer.kind != "InputLayer":
            layer.policy = policy_name(config.get("dtype"))
            config = {key: value for key, value in config.items() if key != "dtype"}
        if self.major == 1 or layer.kind == "Merge":  # which lived on until 2.1
            layer.kind, config = keras1.upgrade(layer.kind, config)
        parts = {key: config[key] for key in ("activation", "layer") if _is_layer(config.get(key))}
        layer.config = settings({key: value for key, value in config.items() if key not in parts})
        layer.config |= {key: self.layer(part, depth) for key, part in parts.items()}

    def _sequential(self, entry: dict[str, Any], config: dict[str, Any], depth: int) -> Network:
        layers = [self.layer(item, depth) for item in _need(list, config.get("layers"), "the list of layers")]
        built = entry.get("build_config")
        shape = built.get("input_shape") if isinstance(built, dict) else config.get("build_input_shape")
        if layers and layers[0].kind == "InputLayer":
            first = layers.pop(0)
        else:
            head = layers[0].body.inputs[0].layer if layers and layers[0].body else layers[0] if layers else None
            given = {key: head.config.get(key) for key in _SHAPE_KEYS} if head else {}
            shape = _decode(next(filter(None, given.values()), shape), None)
            first = Layer("input", "InputLayer", {"batch_shape": shape})
        return chain(layers, first)

    def _functional(self, entry: dict[str, Any], config: dict[str, Any], depth: int) -> Network:
        entries = _need(list, config.get("layers"), "the list of layers")
        layers = [self.layer(item, depth) for item in entries]
        nodes = [_need(list, item.get("inbound_nodes", []), "a layer's calls") for item in entries]
        steps = {layer.name: [Step(layer) for _ in calls or [0]] for layer, calls in zip(layers, nodes, strict=True)}
        if len(steps) != len(layers):
            raise WeightportError("The Keras config is damaged: two layers have the same name. Save the model again.")
        # Keras 2 counts the calls of most nested models from 1. Each call is used, so the lowest number tells.
        first: dict[str, int] = {}
        if self.major < 3 and any(layer.body for layer in layers):

            def count(name: str, call: int, *_: object) -> None:
                first[name] = min(first.get(name, 1), call)

            _decode([nodes, config.get("output_layers")], count)

        def ref(name: str, call: int, index: object, shape: Any = None, output: bool = False) -> Ref:
            calls = steps.get(name, [])
            if calls and calls[0].layer.body:
                functional = calls[0].layer.kind == "Functional"
                call -= min(call, first.get(name, 0) if self.major < 3 else (output and functional) or len(calls) == 1)
            if not 0 <= call < len(calls) or type(index) is not int or index < 0:
                raise WeightportError(f"The Keras config is damaged: it reads a result that {name!r} does not have.")
            return Ref(calls[call], index, shape)

        for layer, calls in zip(layers, nodes, strict=True):
            for step, node in zip(steps[layer.name], calls, strict=False):
                try:
                    step.args, step.kwargs = _arguments(node, ref, layer.kind in tensorflow_ops.LAYERS)
                except Refusal as refusal:
                    layer.refusal = str(refusal)
        inputs = list(leaves(_decode(config.get("input_layers"), ref)))
        outputs = _decode(config.get("output_layers"), lambda name, call, index, *_: ref(name, call, index, None, True))
        for end in (*inputs, *leaves(outputs)):
            _need(Ref, end, "an input or output of the model")
        _need(Ref, inputs[0] if inputs else None, "the model's first input")
        total = sum(layer.calls * len(steps[layer.name]) for layer in layers)
        return Network(
            layers, [end.step for end in inputs], outputs[0] if _is_single(outputs) else outputs, calls=total
        )


def _is_single(data: object) -> bool:
    return isinstance(data, list) and len(data) == 1


def _arguments(node: Any, ref: Callable[..., Ref], exact: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments of one call. Keras 2 wraps a lone tensor in a list, unless the layer is `exact` about them."""
    if isinstance(node, dict) and node.keys() == {"args", "kwargs"}:
        args = _need(list, _decode(node["args"], ref), "a call's arguments")
        return tuple(args), _need(dict, _decode(node["kwargs"], ref), "a call's arguments")
    keywords: list[Any] = []

    def tensor(name: str, call: int, index: object, kwargs: object = None) -> Any:
        keywords.append(kwargs or {})
        return _decode(index, None) if name == "_CONSTANT_VALUE" else ref(name, call, index)

    first = _decode(node, tensor)
    kwargs = _need(dict, _decode(keywords[-1] if keywords else {}, ref), "a call's arguments")
    return (first[0] if _is_single(first) and not exact else first,), kwargs


def _decode(data: Any, ref: Callable[..., Any] | None, depth: int = 0) -> Any:
    """JSON as the values that it stands for. References are looked up with `ref`."""
    if not isinstance(data, list | dict):
        return data
    check_limit("The nesting of a layer's arguments", depth, MAX_NESTING // 2)
    if isinstance(data, list):
        return ref(*data) if ref and _is_reference(data) else [_decode(item, ref, depth + 1) for item in data]
    inner = data.get("config")
    match data.get("class_name"), inner:
        case "__keras_tensor__", {"keras_history": [str(name), int(call), index], "shape": list(shape)} if ref:
            return ref(name, call, index, tuple(n if type(n) is int and n > 0 else None for n in shape))
        case (("__tuple__" | "TensorShape"), None) if "items" in data:
            return _decode(data["items"], ref, depth + 1)
        case (("__tuple__" | "__numpy__" | "__tensor__"), {"value": value}):
            return _decode(value, ref, depth + 1)
        case None, None if data.get("type") == "ndarray":  # how Keras up to 2.2 wrote a ReLU's limit or slope
            return _decode(data.get("value"), ref, depth + 1)
        case "__slice__", dict():
            return _decode({key: inner.get(key) for key in ("start", "stop", "step")}, ref, depth + 1)
        case "__ellipsis__", _:
            return ...
        case "function", str(name) if data.get("module") == "keras.ops":  # whose `gelu` is not the activation's
            return Layer(name, name.title().replace("_", ""), is_op=True, label="")
        case "function", str(name) if _is_own(data):
            return name
        case (("function" | "__lambda__"), _):
            raise Refusal(f"its function {_CODE}")
    return {key: _decode(item, ref, depth + 1) for key, item in data.items()}
