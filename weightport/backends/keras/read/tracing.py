"""Run a layer's code on symbolic tensors, so that Keras records the layers and ops that it calls."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from types import ModuleType
from typing import Any

from weightport.backends.keras.engines import override
from weightport.backends.keras.read.network import leaves, replace_leaves
from weightport.ir.shapes import Shape

_tracing = ContextVar("tracing", default=False)


def is_keras_2(keras: ModuleType) -> bool:
    return keras.__name__ == "tf_keras"


def placeholder(keras: ModuleType, shape: Shape, dtype: str = "float32") -> Any:
    if not is_keras_2(keras):
        return keras.KerasTensor(shape, dtype)
    import tensorflow as tf

    return keras.Input(type_spec=tf.TensorSpec(shape, dtype))


def is_symbolic(value: object) -> bool:
    return any(base.__name__ == "KerasTensor" for base in type(value).__mro__)


def is_variable(value: object) -> bool:
    return any(base.__name__ in ("Variable", "KerasVariable") for base in type(value).__mro__)


@contextmanager
def symbolic(keras: ModuleType, layer: Any) -> Iterator[dict[int, Any]]:
    """Let a layer be called on placeholders, and leave it as it was found.

    Its own variables become placeholders too, so that what is computed from them stays trainable.
    This yields the variable behind each, by the placeholder's id.
    """
    variables: dict[int, Any] = {}

    def stand_in(value: Any) -> Any:
        if not is_variable(value) or "float" not in str(value.dtype):
            return value
        tensor = placeholder(keras, tuple(value.shape), getattr(value.dtype, "name", value.dtype))
        variables[id(tensor)] = value
        return tensor

    with ExitStack() as restore:
        restore.callback(_tracing.reset, _tracing.set(True))
        if not is_keras_2(keras) and keras.backend.backend() == "tensorflow":
            _record_tensorflow_calls()
        if hasattr(layer, "_flatten_layers"):
            for part in layer._flatten_layers():
                for nodes in (part._inbound_nodes, part._outbound_nodes):
                    restore.callback(nodes.__delitem__, slice(len(nodes), None))
            override(layer, "add_loss", lambda *args, **kwargs: None, restore)  # a penalty is no part of the result
            for name, value in list(vars(layer).items()):
                if is_variable(value):
                    override(layer, name, stand_in(value), restore)
                elif isinstance(value, list | tuple) and name[:1] != "_" and any(map(is_variable, value)):
                    override(layer, name, replace_leaves(value, stand_in), restore)
        yield variables


def call_in_either_mode(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """A `training` that defaults to False would be handed on to batch norm and dropout, and fix them in inference."""
    parameters = list(inspect.signature(function).parameters)
    if "training" in parameters[len(args) :]:
        kwargs = {"training": None} | kwargs
    elif "training" not in parameters:
        kwargs = {key: value for key, value in kwargs.items() if key != "training"}
    return function(*args, **kwargs)


@cache
def _record_tensorflow_calls() -> None:
    """Keras 2 records a `tf.*` call on its tensors as a `TFOpLambda`. Do the same for Keras 3, while tracing."""
    import keras
    import tensorflow as tf
    from tensorflow.python.util.tf_export import get_canonical_name_for_symbol

    class TFOpLambda(keras.Operation):  # type: ignore[misc]
        def call(self, *args: Any, **kwargs: Any) -> Any:
            return self.function(*args, **kwargs)

    class Recorder(tf.__internal__.dispatch.GlobalOpDispatcher):  # type: ignore[misc]
        def handle(self, function: Any, args: Any, kwargs: Any) -> Any:
            if not _tracing.get() or not any(isinstance(x, keras.KerasTensor) for x in leaves((args, kwargs))):
                return self.NOT_SUPPORTED
            op = TFOpLambda()
            op.symbol = get_canonical_name_for_symbol(function, add_prefix_to_v1_names=True) or function.__name__
            op.function = function
            signature = inspect.signature(function)
            if any(p.kind is p.VAR_POSITIONAL for p in signature.parameters.values()):
                return op(*args, **kwargs)
            named = dict(signature.bind(*args, **kwargs).arguments)
            return op(named.pop(next(iter(signature.parameters))), **named)

    Recorder().register()
