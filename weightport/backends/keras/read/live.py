"""Read a model that is in memory, of Keras 3 or of `tf_keras`, tracing through the layers that are code."""

import importlib
import inspect
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from weightport.backends.keras.engines import override
from weightport.backends.keras.read import tracing
from weightport.backends.keras.read.arguments import policy_name
from weightport.backends.keras.read.call import Value
from weightport.backends.keras.read.config import settings
from weightport.backends.keras.read.network import Layer, Network, Ref, Refusal, Step, chain, replace_leaves
from weightport.backends.keras.read.walk import read_model
from weightport.errors import UnsupportedError, WeightportError
from weightport.ir import ops
from weightport.ir.model import Model, Source
from weightport.ir.shapes import Ints, Shape
from weightport.ir.tensor import apply
from weightport.ir.weights import Weight

_PACKAGES = ("keras", "tf_keras")
_HARMLESS_OVERRIDES = ("__init__", "get_config", "from_config", "train_step", "test_step", "compile", "metrics")


def read_live(model: Any, input_shapes: Sequence[Ints] = ()) -> Model:
    """A subclassed model that has not been called yet needs `input_shapes`, and is built."""
    package = next((root for base in type(model).__mro__ if (root := _package(base)) in _PACKAGES), None)
    if package is None or not hasattr(model, "weights"):
        raise WeightportError(f"A {type(model).__name__} is not a Keras model.")
    keras = importlib.import_module(package)
    importer = _Importer(keras)
    shapes = [(None, *shape) for shape in input_shapes] or _built_shapes(model)
    if not model.built and shapes:
        given = [tracing.placeholder(keras, shape) for shape in shapes]
        try:
            model(given[0] if len(given) == 1 else given)
        except Exception as error:  # the user's code
            raise WeightportError(f"{model.name!r} does not run on the shapes {shapes}: {_brief(error)}") from error
    top = importer.layer(model)
    if top.body is None:
        if not shapes:
            raise WeightportError(f"{model.name!r} does not record the shape of its input. Give it with --input-shape.")
        values = [Value.of(apply(ops.Input(shape))) for shape in shapes]
        if top.trace is None:
            top = Layer(model.name, "Sequential", body=chain([top], Layer("input", "InputLayer", _declared(shapes[0]))))
        else:
            try:
                top.body = top.trace((values[0] if len(values) == 1 else values,), {})
            except Refusal as refusal:
                raise UnsupportedError([(model.name, str(refusal))]) from None
    result = read_model(top, keras.__version__, False, input_shapes, importer.check)
    source = Source("live", framework="keras", input_shapes=tuple(input_shapes), keras_version=keras.__version__)
    notes = result.notes
    if unread := [variable for variable in model.trainable_weights if id(variable) not in importer.variables]:
        names = ", ".join(repr(getattr(variable, "path", variable.name)) for variable in unread[:3])
        notes += (f"{len(unread)} variables meet no input directly, so they are constants now or unused ({names}).",)
    return replace(result, source=source, live=model, notes=notes)


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _declared(shape: Shape | None) -> dict[str, Any]:
    return {"batch_shape": shape}


def _brief(error: Exception) -> str:
    lines = [line.replace("\x1b[1m", "").replace("\x1b[0m", "").strip() for line in str(error).splitlines()]
    return f"{type(error).__name__}: {' '.join(filter(None, lines)):.300}"


def _built_shapes(model: Any) -> list[Shape]:
    """The shapes of the tensors that a model was first called on."""
    built = settings(model.get_build_config() or {})
    found = built.get("input_shape") or next(iter(built.get("shapes_dict", {}).values()), None)
    if isinstance(found, dict):
        return []
    several = found if found and isinstance(found[0], list | tuple) else [found] if found else []
    return [(None, *shape[1:]) for shape in several]


def _built_in(layer: Any) -> type | None:
    """The class of Keras' own that decides what this layer computes, if there is one."""
    for kind in type(layer).__mro__:
        if _package(kind) in _PACKAGES:
            return None if kind.__name__ in ("Layer", "Model", "Operation", "Lambda") or "call" in vars(layer) else kind
        own = {name for name in vars(kind) if not name.startswith(("__", "_api_export", "_keras_api"))}
        if any(hasattr(base, name) for name in own - {*_HARMLESS_OVERRIDES} for base in kind.__bases__):
            return None
    return None


def _labels(owner: Any) -> dict[int, str]:
    """The names under which a subclassed layer keeps its layers and variables."""
    labels: dict[int, str] = {}
    for name, value in vars(owner).items() if hasattr(owner, "weights") else ():
        if not name.startswith("_") or tracing.is_variable(value):
            items = (
                value.items()
                if isinstance(value, dict)
                else enumerate(value)
                if isinstance(value, list | tuple)
                else ()
            )
            labels = {id(item): f"{name}_{key}" for key, item in items} | labels | {id(value): name.lstrip("_")}
    return labels


@dataclass
class _Importer:
    keras: ModuleType
    known: dict[int, tuple[Any, Layer]] = field(default_factory=dict)  # holding each object keeps its id its own
    variables: set[int] = field(default_factory=set)

    def check(self) -> None:
        for _, layer in self.known.values():
            shapes = [weight.shape for weight in layer.stored or ()]
            if layer.slots and shapes != [slot.shape for slot in layer.slots]:
                reason = f"has variables of the shapes {shapes}, which are not those of a plain {layer.kind}"
                raise UnsupportedError([(layer.name, reason)])

    def layer(self, source: Any, label: str | None = None) -> Layer:
        if id(source) not in self.known:
            kind = _built_in(source)
            layer = Layer(source.name, (kind or type(source)).__name__, label=label)
            self.known[id(source)] = source, layer
            layer.trainable = getattr(source, "trainable", True)
            try:
                self._describe(layer, source, kind)
            except Refusal as refusal:
                layer.refusal = str(refusal)
        return self.known[id(source)][1]

    def _describe(self, layer: Layer, source: Any, kind: Any) -> None:
        if layer.kind in ("TFOpLambda", "SlicingOpLambda"):
            layer.config = {"function": source.symbol}
        elif layer.kind in ("Sequential", "Pipeline") and kind:
            entry = next((x for x in source._flatten_layers(False, False) if type(x).__name__ == "InputLayer"), None)
            shapes = _built_shapes(source) if entry is None else ()
            first = (
                self.layer(entry) if entry else Layer("input", "InputLayer", _declared(shapes[0] if shapes else None))
            )
            layer.body = chain([self.layer(part) for part in source.layers], first)
        elif layer.kind == "Functional" and kind:
            outputs = source._nested_outputs if tracing.is_keras_2(self.keras) else source._outputs_struct
            entries = {id(x): Step(self.layer(x._keras_history[0])) for x in source.inputs}
            outputs = outputs[0] if isinstance(outputs, list) and len(outputs) == 1 else outputs
            layer.body = self._network(entries, list(entries.values()), outputs, None)
        elif kind is None:
            layer.trace = partial(self._trace, source, source.call)
        elif not hasattr(source, "weights"):
            layer.is_op = True
        else:
            self._configure(layer, source, kind)

    def _configure(self, layer: Layer, source: Any, kind: Any) -> None:
        parts: dict[str, Any] = {key: getattr(source, key, None) for key in ("activation", "layer")}
        function = parts["activation"]
        if getattr(self.keras.activations, getattr(function, "__name__", ""), None) is function:
            del parts["activation"]
        with ExitStack() as restore:
            for key in (key for key, part in parts.items() if part is not None):  # which may have no config to give
                plain = self.keras.activations.linear if key == "activation" else self.keras.layers.Layer()
                override(source, key, plain, restore)
            config = replace_leaves(kind.get_config(source), self._plain)
        if layer.kind != "InputLayer":
            config.pop("dtype", None)
            layer.policy = policy_name(source.dtype_policy.name)
        layer.config, borrowed = settings(config), set()
        for key, part in parts.items():
            if hasattr(part, "weights"):
                layer.config[key] = self.layer(part)
                borrowed |= set(map(id, part.weights))
            elif part is not None:
                layer.config[key] = Layer(key, "Lambda", trace=partial(self._trace, None, part))
        layer.stored = [self._weight(variable) for variable in source.weights if id(variable) not in borrowed]

    def _weight(self, variable: Any) -> Weight:
        self.variables.add(id(variable))
        return Weight(tuple(variable.shape), lambda: np.asarray(variable.numpy()))

    def _plain(self, value: Any) -> Any:
        """An argument as JSON would hold it."""
        if value is None or value is ... or isinstance(value, str | int | float | slice):
            return value
        if hasattr(value, "as_list"):
            return value.as_list()
        if hasattr(value, "as_numpy_dtype") or isinstance(value, np.dtype):
            return value.name
        if isinstance(value, np.ndarray | np.generic | range):
            return np.asarray(value).tolist()
        if hasattr(value, "shape") and hasattr(value, "dtype"):
            return np.asarray(
                value if tracing.is_keras_2(self.keras) else self.keras.ops.convert_to_numpy(value)
            ).tolist()
        return value

    def _variable(self, variable: Any, owner: Any, labels: dict[int, str]) -> Step:
        if id(variable) not in self.known:
            name = labels.get(id(variable)) or variable.name.partition(":")[0].rpartition("/")[2]
            positions = [i for i, own in enumerate(getattr(owner, "weights", ())) if own is variable]
            config = {"shape": tuple(variable.shape), "position": positions[0] if positions else None}
            layer = Layer(name, "Variable", config, True, variable.trainable, stored=[self._weight(variable)])
            self.known[id(variable)] = variable, layer
        return Step(self.known[id(variable)][1])

    def _trace(self, owner: Any, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Network:
        entries: dict[int, Step] = {}
        labels, dtype = _labels(owner), getattr(owner, "compute_dtype", None) or "float32"

        def stand_in(value: Any) -> Any:
            if not isinstance(value, Value):
                return value
            tensor = tracing.placeholder(self.keras, value.shape, dtype)
            entries[id(tensor)] = Step(Layer("input", "InputLayer", _declared(value.shape)))
            return tensor

        given = replace_leaves((args, kwargs), stand_in)
        inputs = list(entries.values())
        with tracing.symbolic(self.keras, owner) as variables:
            entries |= {key: self._variable(variable, owner, labels) for key, variable in variables.items()}
            try:
                outputs = tracing.call_in_either_mode(function, *given)
            except Exception as error:  # the user's code
                raise Refusal(f"its code does not run on symbolic tensors ({_brief(error)})") from error
            return self._network(entries, inputs, outputs, labels)

    def _network(
        self, entries: dict[int, Step], inputs: list[Step], outputs: Any, labels: dict[int, str] | None
    ) -> Network:
        """The steps that lead from `entries` to `outputs`. `labels` are given for traced code."""
        steps: dict[int, Step] = {}
        pending: list[tuple[Step, Any, Any]] = []

        def convert(value: Any) -> Any:
            if id(value) in entries:
                return Ref(entries[id(value)])
            if tracing.is_variable(value):
                return Ref(self._variable(value, None, {}))
            if not tracing.is_symbolic(value):
                return self._plain(value)
            source, call, index = getattr(value, "_keras_history", (None, 0, 0))
            if source is None:
                raise Refusal("uses a symbolic tensor that does not come from its inputs")
            node = source._inbound_nodes[call]
            if id(node) not in steps:
                label = (
                    None if labels is None else labels.get(id(source), None if getattr(source, "weights", 0) else "")
                )
                steps[id(node)] = Step(self.layer(source, label))
                pending.append((steps[id(node)], source, node))
            return Ref(steps[id(node)], index)

        structure = replace_leaves(outputs, convert)
        while pending:
            step, source, node = pending.pop()
            args, kwargs = replace_leaves(_arguments(source, node, step.layer), convert)
            step.args, step.kwargs = tuple(args), kwargs
        return Network([], inputs, structure, traced=labels is not None)


def _arguments(source: Any, node: Any, layer: Layer) -> tuple[Sequence[Any], dict[str, Any]]:
    if hasattr(node, "call_args"):  # Keras 2
        args, kwargs = node.call_args, dict(node.call_kwargs)
        if layer.kind.endswith("OpLambda") and not source.symbol.endswith("einsum"):
            kwargs = dict(zip(source._call_spec.arg_names, args, strict=False)) | kwargs
            args = [kwargs.pop(source._call_spec.arg_names[0])]
        return args, kwargs
    kwargs = dict(node.arguments.kwargs)
    if layer.is_op:
        names = inspect.signature(type(source).__init__).parameters.keys() & vars(source).keys() - {"name"}
        kwargs |= {name: getattr(source, name) for name in names}
    return node.arguments.args, kwargs
