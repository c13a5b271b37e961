"""Run a PyTorch module and watch its layers."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from weightport.backends.runner import (
    SQUASHES,
    Device,
    DeviceError,
    Engine,
    Precision,
    Recorder,
    Result,
    Step,
    Tap,
    as_written,
    torch_device_of,
    torch_gradients,
    torch_without_tf32,
)
from weightport.backends.torch.outputs import flattened
from weightport.backends.torch.read.checkpoint import to_array
from weightport.ir.weights import Array

_BatchNorm = nn.modules.batchnorm._BatchNorm
_WIDENED = {id(torch.float32): torch.float64, id(torch.Tensor.float): torch.Tensor.double}


def _array(tensor: Any) -> Array:
    """A copy, as a later in-place op may change the tensor."""
    return to_array(tensor.detach().to("cpu", copy=True))


class _Calls(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Sees what a model does however it is spelt: as a module, a function or a method."""

    def __init__(self, recorder: Recorder, precision: Precision) -> None:
        super().__init__()
        self.recorder, self.wide = recorder, precision == "float64"

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.wide:  # `x.float()` and `dtype=torch.float32` stand for the precision in use
            function, *args = (_WIDENED.get(id(part), part) for part in (function, *args))
            kwargs = {key: _WIDENED.get(id(value), value) for key, value in kwargs.items()}
        if function is nn.functional.batch_norm and kwargs["training"] and args[2] is not None:
            return _with_biased_variance(*args, **kwargs)
        result = function(*args, **kwargs)
        if args and getattr(function, "__name__", None) in SQUASHES:
            self.recorder.record_squash(_array(args[0]), _array(result))
        return result


def _with_biased_variance(x: Any, mean: Any, variance: Any, **options: Any) -> Any:
    """PyTorch feeds its running variance with the batch's times N / (N - 1), and Keras does not. Undo that factor."""
    kept = (1 - options["momentum"]) * variance
    result = nn.functional.batch_norm(x, mean, variance, **options)
    variance.data.sub_((variance - kept) / (x.numel() // x.shape[1]))
    return result


def check_device(device: Device | None) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise DeviceError(f"PyTorch {torch.__version__} finds no CUDA device. Use --device cpu.")


class TorchRunner(Recorder):
    """`device` None runs the module where it is. `outputs` is how many there should be, where that is known."""

    def __init__(
        self, module: Any, device: Device | None = None, notes: Sequence[str] = (), outputs: int | None = None
    ) -> None:
        super().__init__()
        check_device(device)
        self.module, self.notes, self.outputs = module, tuple(notes), outputs
        self.state = dict([*module.named_parameters(), *module.named_buffers()])
        own = next((tensor.device for tensor in self.state.values()), torch.device("cpu"))
        self.device = own if device in (None, own.type) else torch.device(device)
        self.types = {str(t.dtype).removeprefix("torch.") for t in self.state.values() if t.is_floating_point()}

    def run(self, inputs: Sequence[Array], precision: Precision, taps: Collection[Tap]) -> Result:
        state = self._cast(precision, copy=False)
        with self._mode(precision, training=False) as restore, torch.no_grad():
            layers = dict(self.module.named_modules(remove_duplicate=False))
            for tap in taps:
                if tap.layer in layers:
                    self._watch(tap, layers[tap.layer], restore)
            tensors = self._call(state, lambda: [self._tensor(x, precision) for x in inputs])
        outputs = [_array(tensor) for tensor in tensors]
        engine = Engine("torch", str(torch.__version__), None, torch_device_of(tensors[0]))
        return Result(outputs, [self.logits(output) for output in outputs], engine, self.notes, self.types)

    def weight(self, name: str) -> Array | None:
        return _array(self.state[name]) if name in self.state else None

    def step(self, inputs: Sequence[Array], cotangents: Sequence[Array]) -> Step:
        state = self._cast("float64", copy=True)
        trained = {key: state[key].requires_grad_() for key, tensor in self.state.items() if tensor.requires_grad}
        given = [self._tensor(x, "float64").requires_grad_() for x in inputs]
        with self._mode("float64", training=True), torch.enable_grad():
            outputs = self._call(state, lambda: [x.clone() for x in given])
        factors = [self._tensor(c, "float64") for c in cotangents]
        found = torch_gradients(outputs, [*given, *trained.values()], factors)
        arrays = [_array(gradient) for gradient in found]
        gradients = dict(zip(trained, arrays[len(given) :], strict=True))
        return Step(arrays[: len(given)], gradients, {key: _array(tensor) for key, tensor in state.items()})

    def _tensor(self, array: Array, precision: Precision) -> Any:
        return torch.from_numpy(array.astype(precision, order="C")).to(self.device)

    def _cast(self, precision: Precision, copy: bool) -> dict[str, Any]:
        """The module's tensors that are not yet as they are needed, or with `copy` all of them."""
        cast = {}
        for key, tensor in self.state.items():
            dtype = getattr(torch, precision) if tensor.is_floating_point() else tensor.dtype
            if copy or (tensor.dtype, tensor.device) != (dtype, self.device):
                cast[key] = tensor.detach().to(self.device, dtype, copy=True)
        for path, layer in self.module.named_modules():
            if precision == "float64" and type(layer).__name__ == "Rescale":  # as emitted
                for key, tensor in layer.named_buffers(path):
                    cast[key] = self._tensor(as_written(_array(tensor)), precision)
        return cast

    def _call(self, state: dict[str, Any], inputs: Callable[[], list[Any]]) -> list[Any]:
        def call() -> list[Any]:
            self.forget()
            given = tuple(inputs())
            result = torch.func.functional_call(self.module, state, given) if state else self.module(*given)
            return [leaf for leaf in flattened(result) if isinstance(leaf, torch.Tensor)]

        outputs = call()
        if self.outputs is not None and len(outputs) < self.outputs:
            # Auxiliary heads answer only in training. The flag of the outermost module alone decides that.
            self.module.training = True
            outputs = call()
        return outputs

    @contextmanager
    def _mode(self, precision: Precision, training: bool) -> Iterator[ExitStack]:
        """Inference, or training for batch norms alone. TF32, which keeps only 10 bits, is off."""
        with ExitStack() as restore:
            for layer in self.module.modules():
                restore.callback(setattr, layer, "training", layer.training)
            self.module.train(training)
            for layer in self.module.modules():
                layer.training = layer.training and isinstance(layer, _BatchNorm)
            restore.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(getattr(torch, precision))
            restore.enter_context(torch_without_tf32())
            restore.enter_context(_Calls(self, precision))
            yield restore

    def _watch(self, tap: Tap, layer: Any, restore: ExitStack) -> None:
        def keep(value: Any) -> None:
            if isinstance(value, torch.Tensor):
                self.record(tap, tap.layer, _array(value))

        if tap.part == "output":
            restore.enter_context(layer.register_forward_hook(lambda _, args, result: keep(result)))
        elif tap.part == "input" and isinstance(layer, nn.modules.conv._ConvNd | _BatchNorm):
            restore.enter_context(layer.register_forward_pre_hook(lambda _, args: keep(args and args[0])))
