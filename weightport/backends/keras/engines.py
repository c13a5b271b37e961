"""What running a model does differently in Keras 2 and on each backend of Keras 3.

Keras has no way to change the precision of a built model, and a subclassed one cannot be rebuilt from its config.
So `retyped` and `using` override private attributes for the length of one run.
"""

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from weightport.backends.runner import (
    Device,
    DeviceError,
    Engine,
    Precision,
    as_written,
    torch_device_of,
    torch_gradients,
    torch_without_tf32,
)
from weightport.errors import WeightportError
from weightport.ir.weights import Array

Tensors = list[Any]
Forward = Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]  # inputs and weights to outputs and new weights


def override(owner: Any, name: str, value: Any, restore: ExitStack) -> None:
    """Set an attribute until `restore` closes, unseen by Keras' tracking of attributes."""
    attributes = vars(owner)
    if name in attributes:
        restore.callback(attributes.__setitem__, name, attributes[name])
    else:
        restore.callback(attributes.pop, name)
    attributes[name] = value


class _Keras:
    """Keras 3. A subclass for each backend adds devices and gradients."""

    package, backend = "keras", ""

    def __init__(self) -> None:
        self.keras: Any = importlib.import_module(self.package)
        self.library: Any = importlib.import_module(self.backend)

    def has_gpu(self) -> bool:
        raise NotImplementedError

    def device_of(self, tensor: Any) -> str:
        raise NotImplementedError

    def without_tf32(self) -> AbstractContextManager[Any]:
        raise NotImplementedError

    def differentiate(
        self, forward: Forward, inputs: Tensors, weights: Tensors, cotangents: Tensors
    ) -> tuple[Tensors, Tensors, Tensors]:
        """The gradients for the inputs and for the weights, and the second result of `forward`."""
        raise NotImplementedError

    def check_device(self, device: Device | None) -> None:
        if device == "cuda" and not self.has_gpu():
            raise DeviceError(
                f"Keras' backend, {self.backend} {self.library.__version__}, finds no CUDA device. Install its GPU "
                "libraries, choose another backend with KERAS_BACKEND, or use --device cpu."
            )

    def describe(self, output: Any) -> Engine:
        backend = f"{self.backend} {self.library.__version__}"
        return Engine(self.package, self.keras.__version__, backend, self.device_of(output))

    def inference(self) -> AbstractContextManager[Any]:
        return self.without_tf32()

    def adapt(self, layers: Sequence[Any], precision: Precision, restore: ExitStack) -> None:
        """Help layers that would not run as they are, or not in full float64."""
        for layer in layers:
            if precision == "float64" and type(layer).__name__ == "Rescaling":
                for name in ("scale", "offset"):
                    override(layer, name, as_written(getattr(layer, name)), restore)

    def tensor(self, array: Array) -> Any:
        return self.keras.ops.convert_to_tensor(array, str(array.dtype))

    def array(self, tensor: Any) -> Array:
        return np.asarray(self.keras.ops.convert_to_numpy(tensor))

    def is_tensor(self, value: Any) -> bool:
        return bool(self.keras.ops.is_tensor(value))

    def flatten(self, structure: Any) -> Tensors:
        return list(self.keras.tree.flatten(structure))

    def pack(self, model: Any, inputs: Tensors) -> Any:
        if (structure := getattr(model, "_inputs_struct", None)) is not None:
            return self.keras.tree.pack_sequence_as(structure, inputs)
        return inputs[0] if len(inputs) == 1 else inputs

    @contextmanager
    def retyped(self, model: Any, layers: Sequence[Any], precision: Precision) -> Iterator[Tensors]:
        """Make a model compute in another precision, once it is `using` the weights that this yields."""
        config = self.keras.config
        with ExitStack() as restore:
            restore.enter_context(self.without_tf32())
            restore.callback(config.set_floatx, config.floatx())
            config.set_floatx(precision)
            # `set_x64_mode` also sets a flag of JAX's, and never clears it.
            override(importlib.import_module("keras.src.backend.config"), "_X64_MODE", "explicit_x64", restore)
            arrays = [self.array(variable.value) for variable in model.weights]
            floating = [variable for variable in model.weights if "float" in variable.dtype]
            policy = self.keras.DTypePolicy(precision)
            for layer in [*layers, *(getattr(layer, "_functional", None) for layer in layers)]:
                if layer is not None and "float" in layer.dtype_policy.name:
                    override(layer, "_dtype_policy", policy, restore)
                    # A model casts to the type of its input tensors, and a Sequential to that of its InputLayer.
                    entries = [layer] if isinstance(layer, self.keras.layers.InputLayer) else []
                    floating += [entry for entry in getattr(layer, "_inputs", entries) if "float" in entry.dtype]
            for typed in floating:
                override(typed, "_dtype", precision, restore)
            yield [self.tensor(a.astype(v.dtype)) for a, v in zip(arrays, model.weights, strict=True)]

    @contextmanager
    def using(self, model: Any, weights: Tensors) -> Iterator[Callable[[], Tensors]]:
        """Let tensors stand in for `model.weights`. Yields a function that gives their current values."""
        with self.keras.StatelessScope(list(zip(model.weights, weights, strict=True))) as scope:
            yield lambda: [scope.get_current_value(variable) for variable in model.weights]


class _OnTensorFlow(_Keras):
    backend = "tensorflow"

    def adapt(self, layers: Sequence[Any], precision: Precision, restore: ExitStack) -> None:
        super().adapt(layers, precision, restore)
        if precision != "float64":
            return
        override(self.library.image, "resize", partial(self._resize, self.library.image.resize), restore)
        kernels = importlib.import_module("tensorflow.python.ops.gen_nn_ops")
        for kind in ("max", "avg"):
            pools = getattr(kernels, f"{kind}_pool3d"), getattr(self.library.nn, f"{kind}_pool2d")
            override(kernels, f"{kind}_pool3d", partial(self._pool3d, *pools), restore)

    def _resize(self, resize: Any, images: Any, size: Any, method: str = "bilinear", **options: Any) -> Any:
        """TensorFlow interpolates in float32. Take its weights from an identity matrix, and apply them in float64."""
        tf = self.library
        if method != "bilinear" or images.dtype != "float64" or any(options.values()):
            return resize(images, size, method, **options)
        rows, columns = (
            tf.cast(resize(tf.eye(old)[..., None], (int(new), old))[..., 0], "float64")
            for old, new in zip(images.shape[-3:-1], size, strict=True)
        )
        return tf.einsum("Ww,...Hwc->...HWc", columns, tf.einsum("Hh,...hwc->...Hwc", rows, images))

    def _pool3d(self, whole: Any, flat: Any, x: Any, **options: Any) -> Any:
        """TensorFlow cannot pool volumes in float64, but pooling each slice and then across them is the same."""
        if x.dtype != "float64" or options.get("data_format") != "NDHWC":
            return whole(x, **options)
        size, strides, padding, reshape = options["ksize"], options["strides"], options["padding"], self.library.reshape
        slices = flat(reshape(x, (-1, *x.shape[2:])), size[2:4], strides[2:4], padding)
        across = flat(reshape(slices, (*x.shape[:2], -1, x.shape[-1])), (size[1], 1), (strides[1], 1), padding)
        return reshape(across, (*across.shape[:2], *slices.shape[1:]))

    def has_gpu(self) -> bool:
        return bool(self.library.config.list_logical_devices("GPU"))

    def device_of(self, tensor: Any) -> str:
        spec = self.library.DeviceSpec.from_string(self.library.convert_to_tensor(tensor).backing_device)
        return f"cuda:{spec.device_index}" if spec.device_type == "GPU" else str(spec.device_type).lower()

    @contextmanager
    def without_tf32(self) -> Iterator[None]:
        settings = self.library.config.experimental
        with ExitStack() as restore:
            restore.callback(settings.enable_tensor_float_32_execution, settings.tensor_float_32_execution_enabled())
            settings.enable_tensor_float_32_execution(False)
            yield

    def differentiate(
        self, forward: Forward, inputs: Tensors, weights: Tensors, cotangents: Tensors
    ) -> tuple[Tensors, Tensors, Tensors]:
        with self.library.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([inputs, weights])
            outputs, after = forward(inputs, weights)
        of_inputs, of_weights = tape.gradient(outputs, [inputs, weights], cotangents, unconnected_gradients="zero")
        dense = self.library.convert_to_tensor  # the gradient of a gather is sparse
        return list(map(dense, of_inputs)), list(map(dense, of_weights)), after


class _OnJax(_Keras):
    backend = "jax"

    def has_gpu(self) -> bool:
        return bool(self.library.default_backend() == "gpu")

    def device_of(self, tensor: Any) -> str:
        device = next(iter(tensor.devices()))
        return f"cuda:{device.id} ({device.device_kind})" if device.platform == "gpu" else str(device.platform)

    @contextmanager
    def without_tf32(self) -> Iterator[None]:
        with self.library.default_matmul_precision("highest"):
            yield

    @contextmanager
    def retyped(self, model: Any, layers: Sequence[Any], precision: Precision) -> Iterator[Tensors]:
        with self.library.enable_x64(precision == "float64"), super().retyped(model, layers, precision) as weights:
            yield weights

    def differentiate(
        self, forward: Forward, inputs: Tensors, weights: Tensors, cotangents: Tensors
    ) -> tuple[Tensors, Tensors, Tensors]:
        outputs, pull_back, after = self.library.vjp(forward, inputs, weights, has_aux=True)
        of_inputs, of_weights = pull_back([c.astype(y.dtype) for c, y in zip(cotangents, outputs, strict=True)])
        return of_inputs, of_weights, after


class _OnTorch(_Keras):
    backend = "torch"

    def has_gpu(self) -> bool:
        return bool(self.library.cuda.is_available())

    def device_of(self, tensor: Any) -> str:
        return torch_device_of(tensor)

    def without_tf32(self) -> AbstractContextManager[Any]:
        return torch_without_tf32()

    @contextmanager
    def inference(self) -> Iterator[None]:
        with self.without_tf32(), self.library.no_grad():
            yield

    def differentiate(
        self, forward: Forward, inputs: Tensors, weights: Tensors, cotangents: Tensors
    ) -> tuple[Tensors, Tensors, Tensors]:
        leaves = [tensor.requires_grad_() for tensor in (*inputs, *weights)]
        with self.library.enable_grad():
            outputs, after = forward(inputs, weights)
        found = torch_gradients(outputs, leaves, cotangents)
        return found[: len(inputs)], found[len(inputs) :], after


class _Keras2(_OnTensorFlow):
    package = "tf_keras"

    def adapt(self, layers: Sequence[Any], precision: Precision, restore: ExitStack) -> None:
        super().adapt(layers, precision, restore)
        for layer in layers:
            # On a CPU, TensorFlow has these kernels only through XLA.
            if getattr(layer, "data_format", None) == "channels_first" and hasattr(layer, "strides"):
                override(layer, "call", self.library.function(layer.call, jit_compile=True, autograph=False), restore)

    def tensor(self, array: Array) -> Any:
        return self.library.constant(array)

    def array(self, tensor: Any) -> Array:
        return np.asarray(tensor.numpy())

    def is_tensor(self, value: Any) -> bool:
        return bool(self.library.is_tensor(value) and not self.library.is_symbolic_tensor(value))

    def flatten(self, structure: Any) -> Tensors:
        return list(self.library.nest.flatten(structure))

    def pack(self, model: Any, inputs: Tensors) -> Any:
        if (structure := getattr(model, "_nested_inputs", None)) is not None:
            return self.library.nest.pack_sequence_as(structure, inputs)
        return inputs[0] if len(inputs) == 1 else inputs

    @contextmanager
    def retyped(self, model: Any, layers: Sequence[Any], precision: Precision) -> Iterator[Tensors]:
        tf, policy = self.library, self.keras.mixed_precision.Policy(precision)
        with ExitStack() as restore:
            restore.enter_context(self.without_tf32())
            for layer in layers:
                override(layer, "_dtype_policy", policy, restore)
                override(layer, "_compute_dtype_object", tf.as_dtype(precision), restore)
                if hasattr(layer, "_conform_to_reference_input"):
                    override(layer, "_conform_to_reference_input", lambda tensor, ref_input: tensor, restore)
                for name in {"fused", "_fused"} & vars(layer).keys():  # no float64 there, and an unbiased variance
                    override(layer, name, False, restore)
                for name, value in list(vars(layer).items()):
                    if isinstance(value, tf.Tensor) and value.dtype.is_floating and hasattr(value, "numpy"):
                        override(layer, name, tf.cast(value, precision), restore)
            yield [tf.Variable(v.numpy().astype(precision) if v.dtype.is_floating else v) for v in model.weights]

    @contextmanager
    def using(self, model: Any, weights: Tensors) -> Iterator[Callable[[], Tensors]]:
        stand_ins = dict(zip(map(id, model.weights), weights, strict=True))
        with ExitStack() as restore:
            for layer in model._flatten_layers():
                for name, value in list(vars(layer).items()):
                    if id(value) in stand_ins:
                        override(layer, name, stand_ins[id(value)], restore)
            yield lambda: weights


def engine_of(model: Any) -> _Keras:
    if any(base.__module__.startswith("tf_keras") for base in type(model).__mro__):
        return _Keras2()
    import keras

    engines = {"tensorflow": _OnTensorFlow, "jax": _OnJax, "torch": _OnTorch}
    if keras.backend.backend() not in engines:
        raise WeightportError(f"Verification needs one of Keras' backends {', '.join(engines)}. Set KERAS_BACKEND.")
    return engines[keras.backend.backend()]()
