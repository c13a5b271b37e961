"""Run a PyTorch module and watch its layers."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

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
    torch_without_tf32,
)
from weightport.ir.weights import Array

_BatchNorm = nn.modules.batchnorm._BatchNorm


def _array(tensor: Any) -> Array:
    """A copy, as a later in-place op may change the tensor."""
    copy: Array = tensor.detach().to("cpu", copy=True).numpy()
    return copy


class _Squashes(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Sees a softmax or sigmoid however it is spelt: as a module, a function or a method."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if args and getattr(function, "__name__", None) in SQUASHES:
            self.recorder.record_squash(_array(args[0]), _array(result))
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
        if other := {str(t.dtype) for t in self.state.values() if t.is_floating_point()} - {"torch.float32"}:
            self.notes += (f"its {' and '.join(sorted(other))} weights were cast",)

    def run(self, inputs: Sequence[Array], precision: Precision, taps: Collection[Tap]) -> Result:
        state = self._cast(precision, copy=False)
        with self._mode(training=False) as restore, torch.no_grad(), _Squashes(self):
            layers = dict(self.module.named_modules(remove_duplicate=False))
            for tap in taps:
                if tap.layer in layers:
                    self._watch(tap, layers[tap.layer], restore)
            tensors = self._call(state, lambda: [self._tensor(x, precision) for x in inputs])
        outputs = [_array(tensor) for tensor in tensors]
        where = tensors[0].device
        name = f"{where} ({torch.cuda.get_device_name(where)})" if where.type == "cuda" else str(where)
        engine = Engine("torch", str(torch.__version__), None, name)
        return Result(outputs, [self.logits(output) for output in outputs], engine, self.notes)

    def step(self, inputs: Sequence[Array], cotangents: Sequence[Array]) -> Step:
        state = self._cast("float64", copy=True)
        trained = {key: state[key].requires_grad_() for key, tensor in self.state.items() if tensor.requires_grad}
        given = [self._tensor(x, "float64").requires_grad_() for x in inputs]
        with self._mode(training=True) as restore, torch.enable_grad():
            for layer in self.module.modules():
                if isinstance(layer, _BatchNorm) and layer.training and layer.running_var is not None:
                    _track_biased_variance(layer, restore)
            outputs = self._call(state, lambda: [x.clone() for x in given])
            loss = sum((y * self._tensor(c, "float64")).sum() for y, c in zip(outputs, cotangents, strict=True))
            found = torch.autograd.grad(loss, [*given, *trained.values()], allow_unused=True, materialize_grads=True)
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
        return cast

    def _call(self, state: dict[str, Any], inputs: Callable[[], list[Any]]) -> list[Any]:
        def call() -> list[Any]:
            self.forget()
            given = tuple(inputs())
            result = torch.func.functional_call(self.module, state, given) if state else self.module(*given)
            return [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]

        outputs = call()
        if self.outputs is not None and len(outputs) < self.outputs:
            # Auxiliary heads answer only in training. The flag of the outermost module alone decides that.
            self.module.training = True
            outputs = call()
        return outputs

    @contextmanager
    def _mode(self, training: bool) -> Iterator[ExitStack]:
        """Inference, or training for batch norms alone. TF32, which keeps only 10 bits, is off."""
        with ExitStack() as restore:
            for layer in self.module.modules():
                restore.callback(setattr, layer, "training", layer.training)
            self.module.train(training)
            for layer in self.module.modules():
                layer.training = layer.training and isinstance(layer, _BatchNorm)
            restore.enter_context(torch_without_tf32())
            yield restore

    def _watch(self, tap: Tap, layer: Any, restore: ExitStack) -> None:
        def keep(value: Any) -> None:
            if isinstance(value, torch.Tensor):
                self.record(tap, tap.layer, _array(value))

        if tap.part == "output":
            restore.enter_context(layer.register_forward_hook(lambda _, args, result: keep(result)))
        elif tap.part == "input" and isinstance(layer, nn.modules.conv._ConvNd | _BatchNorm):
            restore.enter_context(layer.register_forward_pre_hook(lambda _, args: keep(args and args[0])))


def _track_biased_variance(layer: Any, restore: ExitStack) -> None:
    """PyTorch feeds its running variance with the batch's times N / (N - 1), and Keras does not. Undo that factor."""
    earlier: list[Any] = []

    def correct(_: Any, args: Any, result: Any) -> None:
        count = result.numel() // result.shape[1]
        momentum = 1 / int(layer.num_batches_tracked) if layer.momentum is None else layer.momentum
        added = layer.running_var - (1 - momentum) * earlier.pop()
        layer.running_var.data.sub_(added / count)

    restore.enter_context(layer.register_forward_pre_hook(lambda *_: earlier.append(layer.running_var.clone())))
    restore.enter_context(layer.register_forward_hook(correct))
