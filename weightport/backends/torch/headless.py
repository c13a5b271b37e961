"""A torchvision classifier without its head, which torchvision has no argument for."""

from typing import Any

HEADS = ("fc", "classifier")


def headless(name: str, features: str, **arguments: Any) -> Any:
    """The stock class, returning what its module `features` gave in place of the scores."""
    from torch import nn
    from torchvision.models import get_model

    model = get_model(name, **arguments)
    for head in HEADS:
        if hasattr(model, head):
            setattr(model, head, nn.Identity())
    kept: list[Any] = []

    def answer(module: Any, inputs: Any, result: Any) -> Any:
        return (kept.pop(), *result[1:]) if isinstance(result, tuple) else kept.pop()

    # Not a copy: a last activation that the class applies in place belongs to the features.
    model.get_submodule(features).register_forward_hook(lambda module, inputs, result: kept.append(result))
    model.register_forward_hook(answer)
    return model
