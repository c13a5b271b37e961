"""The module tree: what eval mode hides from a trace, and putting the tree back as it was found."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from weightport.backends.torch.outputs import flattened
from weightport.ir.tensor import Frame

_CONTAINERS = ("Sequential", "ModuleList", "ModuleDict", "Module", "DataParallel", "OptimizedModule")
_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "feature_dropout", "alpha_dropout")


@dataclass(eq=False)
class Visit:
    """One call of a module, after `index` earlier ones."""

    path: str
    module: Any
    index: int
    frame: Frame


def kind_of(module: Any) -> str:
    """A module's class in snake case, with acronyms whole: `ConvBNReLU` is `conv_bn_relu`."""
    name = re.sub(r"ReLU|SiLU|NeXt", lambda match: match[0].title(), type(module).__name__).strip("_")
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z][A-Za-z])|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def stochastic_depth(module: Any) -> float:
    """The share of samples that a module drops in training. These return their input untouched in eval mode."""
    if type(module).__name__ not in ("StochasticDepth", "DropPath") or getattr(module, "mode", "row") != "row":
        return 0.0
    rates = [getattr(module, name, None) for name in ("p", "drop_prob", "rate")]
    rate = next((rate for rate in rates if isinstance(rate, float)), 0.0)
    return round(rate, 7) if getattr(module, "scale_by_keep", True) else 0.0


def is_unbuilt(layer: Any) -> bool:
    """Whether a lazy layer still waits for its first input."""
    return bool(getattr(layer, "has_uninitialized_params", bool)())


def build_lazy(module: Any, shapes: Sequence[Sequence[int]]) -> None:
    """Call a module once if that is when its layers make their weights."""
    import torch

    if shapes and any(map(is_unbuilt, module.modules())):
        modes = {layer: layer.training for layer in module.modules()}
        with torch.no_grad():
            module.eval()(*(torch.zeros(2, *shape) for shape in shapes))
        for layer, training in modes.items():
            layer.training = training


@dataclass
class Watch:
    """What was seen of the modules while they were traced. `frozen` ones stay in eval mode during training."""

    root: Any
    frozen: set[Any] = field(default_factory=set)
    paths: dict[Any, str] = field(default_factory=dict)
    running: list[str] = field(default_factory=list)
    results: dict[Any, list[int | None]] = field(default_factory=dict)  # each call's rank, if it gave one tensor
    calls: Counter[Any] = field(default_factory=Counter)
    _visits: dict[str, Visit] = field(default_factory=dict)
    _containers: dict[tuple[Frame | None, str], Frame] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return type(self.root).__name__

    def visits(self, stack: Mapping[str, tuple[str, str]]) -> tuple[Visit, ...]:
        """The calls in a node's `nn_module_stack`, whose keys differ from one call of a module to the next."""
        found: list[Visit] = []
        for key, (path, _) in stack.items():
            if key not in self._visits and path:
                with contextlib.suppress(AttributeError):  # a module made within forward has no place in the tree
                    self._visits[key] = self._visit(path, self.root.get_submodule(path), found[-1] if found else None)
            if key in self._visits:
                found.append(self._visits[key])
        return tuple(found)

    def _visit(self, path: str, module: Any, caller: Visit | None) -> Visit:
        parent, inside = (caller.frame, f"{caller.path}.") if caller else (None, "")
        *containers, name = path.removeprefix(inside).split(".")
        for container in containers if path.startswith(inside) else ():
            parent = self._containers.setdefault((parent, container), Frame(container, "", parent))
        self.calls[module] += 1
        frame = Frame(name, "" if type(module).__name__ in _CONTAINERS else kind_of(module), parent)
        return Visit(path, module, self.calls[module] - 1, frame)

    def result_rank(self, visit: Visit) -> int | None:
        """The rank of the one tensor that a call returned, provided that a hook would count calls as the trace does."""
        results = self.results.get(visit.module, [])
        return results[visit.index] if len(results) == self.calls[visit.module] else None


def _traceable_forms() -> Any:
    """A mode that respells what export loses track of."""
    import torch

    class TraceableForms(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if getattr(function, "__self__", None) is torch.Tensor.data:
                return args[0].detach().copy_(args[1]) if args[1:] else args[0].detach()
            # In eval mode dropout returns its very input, and the trace would take later readers of that for its own.
            if getattr(function, "__name__", "") in _DROPOUTS and args and not (kwargs or {}).get("inplace"):
                args = (torch.ops.aten.alias(args[0]), *args[1:])
            return function(*args, **(kwargs or {}))

    return TraceableForms()


def _hook(watch: Watch, module: Any, stack: contextlib.ExitStack) -> None:
    import torch

    def enter(*_: Any) -> None:
        watch.running.append(watch.paths[module] or watch.name)

    def leave(_: Any, inputs: Any, result: Any) -> Any:
        watch.running.pop()
        watch.results.setdefault(module, []).append(result.dim() if isinstance(result, torch.Tensor) else None)
        if module is watch.root:
            return flattened(result)
        rate = stochastic_depth(module)
        return torch.dropout(result, rate, False) if rate else None

    stack.enter_context(module.register_forward_pre_hook(enter))
    stack.enter_context(module.register_forward_hook(leave))


def _restore(container: Any, saved: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(saved)


@contextlib.contextmanager
def watching(root: Any) -> Iterator[Watch]:
    """Put a module into eval mode and watch its calls. Afterwards its modes and attributes are as they were."""
    watch = Watch(root, paths={module: path for path, module in root.named_modules()})
    with contextlib.ExitStack() as stack:
        for module in watch.paths:
            for held in (vars(module), *vars(module).values()):  # forward may cache a tensor in a list of its own
                if type(held) in (dict, list):
                    stack.callback(_restore, held, held.copy())
        for parameter in root.parameters():  # an overridden `train` may freeze layers
            stack.callback(partial(setattr, parameter, "requires_grad", parameter.requires_grad))
        stack.callback(root.train, root.training)
        if not root.training:
            root.train()
        watch.frozen = {module for module in watch.paths if not module.training}
        root.eval()
        for module in watch.paths:
            _hook(watch, module, stack)
        stack.enter_context(_traceable_forms())
        yield watch
