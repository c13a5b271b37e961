"""Run a Keras model and watch its layers: Keras 3 on TensorFlow, JAX or PyTorch, or Keras 2."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from weightport.backends.keras.engines import engine_of, override
from weightport.backends.runner import SQUASHES, Device, Precision, Recorder, Result, Step, Tap
from weightport.ir.weights import Array

_SQUASH_CLASSES = {"Softmax", "LogSoftmax", "Sigmoid"}
_TAPPED_INPUTS = {"BatchNormalization", *(f"{kind}Conv{n}D" for kind in ("", "Depthwise") for n in (1, 2, 3))}


def _children(layer: Any) -> list[Any]:
    inner = layer._flatten_layers(include_self=False, recursive=False) if hasattr(layer, "_flatten_layers") else ()
    # Keras 3 keeps the `keras.ops` nodes of a functional model apart from its layers.
    return list({id(child): child for child in (*inner, *getattr(layer, "_operations", ()))}.values())


def _walk(model: Any) -> Iterator[tuple[str, Any]]:
    """Every layer and op under each path that leads to it."""
    pending = [(child.name, child) for child in reversed(_children(model))]
    while pending:
        path, layer = pending.pop()
        yield path, layer
        pending += [(f"{path}/{child.name}", child) for child in reversed(_children(layer))]


class KerasRunner(Recorder):
    """`device` None runs the model where Keras puts it."""

    def __init__(self, model: Any, device: Device | None = None, notes: Sequence[str] = ()) -> None:
        super().__init__()
        self.model, self.engine = model, engine_of(model)
        self.engine.check_device(device)
        self.paths = dict(_walk(model))
        self.parts = list({id(part): part for part in (model, *self.paths.values())}.values())
        self.layers = [part for part in self.parts if hasattr(part, "dtype_policy")]
        self.paths |= {f"#{i}": layer for i, layer in enumerate(layer for layer in model.layers if layer.weights)}
        self.policies = {layer.dtype_policy.name for layer in self.layers if "float" in layer.dtype_policy.name}
        self.notes = tuple(notes)

    def run(self, inputs: Sequence[Array], precision: Precision, taps: Collection[Tap]) -> Result:
        self.forget()
        with ExitStack() as restore:
            restore.enter_context(self.engine.inference())
            if self.policies != {precision}:
                weights = restore.enter_context(self.engine.retyped(self.model, self.layers, precision))
                restore.enter_context(self.engine.using(self.model, weights))
            self.engine.adapt(self.layers, precision, restore)
            for part in self.parts:
                self._watch_squash(part, restore)
            for tap in taps:
                if tap.layer in self.paths:
                    self._watch(tap, self.paths[tap.layer], restore)
            tensors = self._call([self.engine.tensor(x.astype(precision, order="C")) for x in inputs], training=False)
            outputs = [self.engine.array(tensor) for tensor in tensors]
        whole = tuple(i for i, x in enumerate(getattr(self.model, "inputs", None) or ()) if "int" in str(x.dtype))
        logits = [self.logits(output) for output in outputs]
        return Result(outputs, logits, self.engine.describe(tensors[0]), self.notes, self.policies, whole)

    def weight(self, name: str) -> Array | None:
        path, _, position = name.rpartition(":")
        variables = getattr(self.paths.get(path), "weights", ())
        return np.asarray(variables[int(position)].numpy()) if int(position) < len(variables) else None

    def step(self, inputs: Sequence[Array], cotangents: Sequence[Array]) -> Step:
        engine, variables = self.engine, self.model.weights
        trainable = {id(variable) for variable in self.model.trainable_weights}
        with ExitStack() as restore:
            weights = restore.enter_context(engine.retyped(self.model, self.layers, "float64"))
            engine.adapt(self.layers, "float64", restore)
            trained = [i for i, variable in enumerate(variables) if id(variable) in trainable]
            for layer in self.layers:
                if not _children(layer) and "BatchNormalization" not in (kind.__name__ for kind in type(layer).__mro__):
                    _wrap(layer, "call", _not_training, restore)
            factors = [engine.tensor(c.astype("float64", order="C")) for c in cotangents]

            def forward(given: list[Any], values: list[Any]) -> tuple[list[Any], list[Any]]:
                changed = dict(zip(trained, values, strict=True))
                with engine.using(self.model, [changed.get(i, value) for i, value in enumerate(weights)]) as current:
                    return self._call(given, training=True), current()

            given = [engine.tensor(x.astype("float64", order="C")) for x in inputs]
            of_inputs, of_weights, after = engine.differentiate(forward, given, [weights[i] for i in trained], factors)
            gradients = {id(variables[i]): engine.array(g) for i, g in zip(trained, of_weights, strict=True)}
            values = {id(variable): engine.array(value) for variable, value in zip(variables, after, strict=True)}
            input_gradients = [engine.array(gradient) for gradient in of_inputs]
        names = {
            f"{path}:{position}": id(variable)
            for path, layer in self.paths.items()
            for position, variable in enumerate(getattr(layer, "weights", ()))
        }
        return Step(
            input_gradients,
            {name: gradients[key] for name, key in names.items() if key in gradients},
            {name: values[key] for name, key in names.items()},
        )

    def _call(self, inputs: list[Any], training: bool) -> list[Any]:
        return self.engine.flatten(self.model(self.engine.pack(self.model, inputs), training=training))

    def _watch(self, tap: Tap, layer: Any, restore: ExitStack) -> None:
        name = layer.name if tap.layer.startswith("#") else tap.layer
        fused = bool(getattr(layer, "weights", None)) and callable(vars(layer).get("activation"))
        part = "linear" if tap.layer.startswith("#") and tap.part == "output" and fused else tap.part

        def keep(value: Any) -> None:
            if self.engine.is_tensor(value):
                self.record(tap, name, self.engine.array(value))

        if part == "output":
            _observe(layer, "call", lambda given, result: keep(result), restore)
        elif part == "linear" and fused:
            _observe(layer, "activation", lambda given, result: keep(given), restore)
        elif part == "input" and type(layer).__name__ in _TAPPED_INPUTS:
            _observe(layer, "call", lambda given, result: keep(given), restore)

    def _watch_squash(self, part: Any, restore: ExitStack) -> None:
        def keep(given: Any, result: Any) -> None:
            if self.engine.is_tensor(given):
                self.record_squash(self.engine.array(given), self.engine.array(result))

        symbol = str(getattr(part, "symbol", "")).rpartition(".")[2]  # of a TFOpLambda
        if getattr(vars(part).get("activation"), "__name__", None) in SQUASHES and not _children(part):
            _observe(part, "activation", keep, restore)
        elif type(part).__name__ in _SQUASH_CLASSES or symbol in SQUASHES:
            _observe(part, "call", keep, restore)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any], restore: ExitStack) -> None:
    function = getattr(owner, name)
    override(owner, name, lambda *args, **kwargs: wrapper(function, *args, **kwargs), restore)


def _observe(owner: Any, name: str, see: Callable[[Any, Any], None], restore: ExitStack) -> None:
    """Show `see` the first argument and the result of each call of a method."""

    def wrapper(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        see(args[0] if args else None, result)
        return result

    _wrap(owner, name, wrapper, restore)


def _not_training(call: Any, /, *args: Any, **kwargs: Any) -> Any:
    return call(*args, **(kwargs | {"training": False} if "training" in kwargs else kwargs))
