"""The tensors of a live model."""

from typing import Any

from weightport.ir.model import Framework


def variables(live: Any, framework: Framework) -> dict[str, Any]:
    """A live model's saved tensors, named as in `Weight.origin`. A shared one has several names."""
    if framework == "torch":
        return dict(live.state_dict(keep_vars=True))
    from weightport.backends.keras.run import KerasRunner

    layers = {path: layer for path, layer in KerasRunner(live).paths.items() if not path.startswith("#")}
    return {f"{path}:{i}": x for path, layer in layers.items() for i, x in enumerate(getattr(layer, "weights", ()))}
