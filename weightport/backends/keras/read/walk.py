"""Walk a `Network`, layer by layer, into the graph."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from weightport.backends.keras.read import layers, tensorflow_ops
from weightport.backends.keras.read.arguments import TRAINING_AIDS, UNKNOWN, bind, is_irrelevant
from weightport.backends.keras.read.call import Call, Reading, Value
from weightport.backends.keras.read.network import ALL, Layer, Network, Ref, Refusal, Step, leaves, replace_leaves
from weightport.errors import ShapeError, UnsupportedError, WeightportError
from weightport.ir import ops
from weightport.ir.graph import Probe
from weightport.ir.model import Model
from weightport.ir.shapes import Ints, Shape, identity, permute
from weightport.ir.tensor import Frame, apply, collect
from weightport.limits import MAX_NESTING, MAX_NODES, check_limit
from weightport.wording import abridged

_OF_THE_INPUT = ("batch_input_shape", "batch_shape", "input_dtype", "input_shape")  # on a Sequential's first layer


@dataclass(frozen=True)
class _Place:
    """What the models around a layer say about it."""

    prefix: str = ""
    frame: Frame | None = None
    trainable: bool = True
    training: bool | None = None


def read_model(
    model: Layer, version: str, theano: bool | None, input_shapes: Sequence[Ints], fill: Callable[[], None] | None
) -> Model:
    """The graph of a model. `fill` gives its layers their weights, once the walk has found what they need."""
    reading = Reading(version, theano)
    result = _walk(reading, model, input_shapes, {})
    if fill:
        fill()
    layouts = reading.wishes
    if (fill and reading.lacked_values) or any(layout != identity(len(layout)) for layout in layouts.values()):
        reading = Reading(version, theano)
        result = _walk(reading, model, input_shapes, layouts)
    notes = tuple(f"{message} ({_listed(names)})." for message, names in reading.notes.items())
    return replace(result, notes=notes, stored=result.stored if fill else {})


def _listed(names: list[str]) -> str:
    return abridged([repr(name) for name in dict.fromkeys(names)])


def _walk(reading: Reading, model: Layer, input_shapes: Sequence[Ints], layouts: dict[int, Ints]) -> Model:
    assert model.body
    entries = [step.layer for step in model.body.inputs]
    if input_shapes and len(input_shapes) != len(entries):
        raise WeightportError(f"The model has {len(entries)} inputs, but {len(input_shapes)} input shapes were given.")
    inputs: list[Any] = []
    for number, layer in enumerate(entries):
        try:
            shape = _input_shape(reading, layer, input_shapes[number] if input_shapes else None)
        except Refusal as refusal:
            reading.problems[layer.name] = str(refusal)
            inputs.append(UNKNOWN)
            continue
        layout = layouts.get(number, identity(len(shape)))
        inputs.append(Value(apply(ops.Input(permute(shape, layout)), name=layer.name), layout, number))
    results = _run(reading, model.body, inputs, _Place(trainable=model.trainable))
    outputs = list(leaves(results))
    if reading.problems:
        raise UnsupportedError(list(reading.problems.items()))
    if not all(isinstance(output, Value) for output in outputs):
        raise WeightportError(f"{model.name!r} returns something that is not computed from its inputs' values.")
    if isinstance(results, dict) and len(results) > 1:
        reading.notes["The outputs were a dict, and now come in the order of its sorted keys"] = sorted(results)
    graph = collect(model.name, [y.tensor for y in outputs], [x.tensor for x in inputs])
    return replace(
        graph, input_layouts=tuple(x.layout for x in inputs), output_layouts=tuple(y.layout for y in outputs)
    )


def _input_shape(reading: Reading, layer: Layer, given: Ints | None) -> Shape:
    if layer.kind != "InputLayer":
        raise Refusal("is listed as an input, but is not an InputLayer")
    declared, dtype = layers.declared_input(layer.config)
    if "float" not in dtype:
        reading.notes.setdefault(f"The input is taken as floats, where Keras casts it to {dtype}", []).append(
            layer.name
        )
    if not declared:
        if given is None:
            raise WeightportError(f"The model does not record the shape of {layer.name!r}. Give it with --input-shape.")
        return (None, *given)
    reading.batch = reading.batch or declared[0]
    if given is None:
        return (None, *declared[1:])
    if len(given) != len(declared) - 1 or any(n not in (None, m) for n, m in zip(declared[1:], given, strict=True)):
        raise WeightportError(
            f"{layer.name!r} takes the shape {list(declared[1:])}, which {list(given)} does not fit. --input-shape is "
            "in the source's layout, and sets only the sizes that a Keras model leaves free."
        )
    return (None, *given)


def _run(reading: Reading, network: Network, inputs: Sequence[Any], place: _Place) -> Any:
    results: dict[Step, Any] = dict(zip(network.inputs, inputs, strict=True))

    def look_up(leaf: Any) -> Any:
        if not isinstance(leaf, Ref):
            return leaf
        result = results[leaf.step]
        if result is UNKNOWN:
            return Value.of(apply(ops.Input((None, *leaf.shape[1:])))) if leaf.shape else UNKNOWN
        several = list(leaves(result)) if isinstance(result, list | dict) else [result]
        if leaf.index >= len(several):
            raise WeightportError(f"The Keras config is damaged: {leaf.step.layer.name!r} has too few results.")
        return result if leaf.index == ALL else several[leaf.index]

    for step in network.schedule():
        if step in results:
            continue
        args, kwargs = replace_leaves((step.args, step.kwargs), look_up)
        try:
            results[step] = _invoke(reading, step.layer, args, kwargs, place)
        except (Refusal, ShapeError) as error:
            reason = re.sub(r"^\w+ (['\"]).*?\1: ", "", str(error))  # the list names the layer already
            reading.problems.setdefault(place.prefix + step.layer.name, reason)
            results[step] = UNKNOWN
    return replace_leaves(network.structure, look_up)


def _invoke(reading: Reading, layer: Layer, args: list[Any], kwargs: dict[str, Any], place: _Place) -> Any:
    if layer.refusal:
        raise Refusal(layer.refusal)
    if layer.trace and not any(leaf is UNKNOWN for leaf in leaves((args, kwargs))):
        body = layer.trace(tuple(args), kwargs)
        return _enter(reading, layer, body, [x for x in leaves((args, kwargs)) if isinstance(x, Value)], kwargs, place)
    if layer.body:
        if unknown := [key for key, value in kwargs.items() if key not in ("training", "inputs") and value is not None]:
            raise Refusal(f"is called with {unknown[0]!r}, which is not supported")
        given = list(leaves(args[0] if args else kwargs.get("inputs")))
        if layer.kind != "Functional":
            given = args[:1]
        if len(given) != len(layer.body.inputs):
            raise ShapeError(f"takes {len(layer.body.inputs)} tensors, got {len(given)}")
        return _enter(reading, layer, layer.body, given, kwargs, place)
    return UNKNOWN if layer.trace else _translate(reading, layer, args, kwargs, place)


def _enter(reading: Reading, layer: Layer, body: Network, given: list[Any], kwargs: Any, place: _Place) -> Any:
    """Run a nested model or a traced layer as a block."""
    name = layer.label or layer.name
    kind = {"Functional": re.sub(r"_\d+$", "", name), "Sequential": "", "Pipeline": ""}.get(layer.kind, layer.kind)
    frame = place.frame if layer.kind == "Lambda" else Frame(name, kind, place.frame)
    check_limit("The nesting of models", len(frame.path()) if frame else 0, MAX_NESTING)
    training = kwargs["training"] if isinstance(kwargs.get("training"), bool) else place.training
    # In Keras 3, a layer that was thawed inside a frozen base model does train.
    trainable = place.trainable and (layer.trainable or reading.major >= 3)
    inside = _Place(f"{place.prefix}{layer.name}/", frame, trainable, training)
    return _run(reading, body, given, inside)


def _translate(reading: Reading, layer: Layer, args: list[Any], kwargs: dict[str, Any], place: _Place) -> Any:
    """Add the nodes of a built-in layer or op."""
    kind, is_op, config = layer.kind, layer.is_op, layer.config
    if kind in tensorflow_ops.LAYERS:
        (kind, args, kwargs), is_op, config = tensorflow_ops.as_keras(layer, args, kwargs), True, {}
    reader = layers.reader(kind, is_op)
    keywords = {key: value for key, value in (config | kwargs).items() if not is_irrelevant(key)}
    training = keywords.pop("training", None)
    if not isinstance(training, bool) or (reading.major >= 3 and training is layers.RECORD_DEFAULT_MODE.get(reader)):
        training = place.training
    for key in (*_OF_THE_INPUT, "name", *(["mask"] if all(m is None for m in leaves(keywords.get("mask"))) else [])):
        keywords.pop(key, None)
    if not args and "inputs" in keywords:
        args = [keywords.pop("inputs")]

    trainable = place.trainable and layer.trainable
    path = place.prefix + layer.name
    inside = _Place(f"{path}/", place.frame, trainable, training)

    def invoke(part: Layer, x: Value) -> Any:
        return _invoke(reading, part, [x], {}, inside)

    call = Call(reading, layer, kind, is_op, path, place.frame, trainable, training, invoke)
    if any(leaf is UNKNOWN for leaf in leaves((args, keywords))):
        bind(reader, args, keywords)
        return UNKNOWN
    result = reader(call, **bind(reader, args, keywords))

    if reading.calls[layer] and call.slots != layer.slots:
        raise ShapeError("is shared between tensors that need weights of different shapes")
    layer.slots = call.slots
    if any(key.endswith(TRAINING_AIDS) for key in config):
        call.note(layers.training.AIDS_LEFT_OUT)
    if layer.policy not in ("float32", "_infer"):
        call.note(f"The result computes in float32, where the source's dtype policy is {layer.policy}")
    reading.nodes += len(call.made)
    check_limit("The number of layers", reading.nodes, MAX_NODES)
    _name(call, result, reading.calls[layer])
    reading.calls[layer] += 1
    return result


def _name(call: Call, result: Any, earlier: int) -> None:
    """Give the layer's name to the node that holds its weights, or else to its result, and mark that result."""
    last = result.tensor if isinstance(result, Value) else None
    if isinstance(result, Value) and last in call.made and call.layer.label != "" and result.shape[:1] == (None,):
        result.tensor.origin = Probe(call.path, earlier, result.layout)
    main = next((tensor for tensor, part in call.made.items() if tensor.tie and part is None), last)
    name = call.layer.name if call.layer.label is None else call.layer.label
    for tensor, part in call.made.items():
        own = part or getattr(tensor.op, "function", None) or getattr(tensor.op, "operator", None) or tensor.op.name
        tensor.name = str(own) if not name else name if tensor is main and part is None else f"{name}_{own}"
