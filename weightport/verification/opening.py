"""The ways to open one side of a comparison. They are called where the model is to run, usually in a worker."""

from pathlib import Path
from typing import Any

from weightport.backends.runner import Device, Runner, runner_for
from weightport.errors import WeightportError
from weightport.ir.model import Source
from weightport.sources.callables import build, framework_of, resolve


def open_live(model: Any, device: Device | None, outputs: int | None = None, notes: tuple[str, ...] = ()) -> Runner:
    if framework := framework_of(model):
        return runner_for(model, framework, device, notes, outputs)
    raise WeightportError(f"expected a Keras model or an nn.Module, got {type(model).__name__}")


def open_folder(folder: Path, device: Device | None) -> Runner:
    """As a user does: with `load()` of its `model.py`."""
    model = resolve(f"{folder.absolute() / 'model.py'}:load")()
    if framework_of(model) == "torch" and model.training:  # the runner would put that right, and a user would not
        raise WeightportError("load() returns it in training mode. End load() with `return model.eval()`.")
    return open_live(model, device)


def keras_package(source: Source) -> str:
    """Keras 3 refuses or misreads many older files. Only old files state no version."""
    version = source.keras_version
    return "keras" if version and not version.startswith(("0.", "1.", "2.")) else "tf_keras"


def open_file(package: str, path: str, weights: str | None, device: Device | None) -> Runner:
    from weightport.backends.keras import reference

    model, loader = reference.open_file(package, Path(path), Path(weights) if weights else None)
    return open_live(model, device, notes=(f"opened by {loader}",))


def open_stock(source: Source, weights: Path, outputs: int, device: Device | None) -> Runner:
    """A framework's own class, with a file's weights."""
    assert source.stock
    model = build(source.stock, source.stock_arguments)
    if framework_of(model) == "keras":
        from weightport.backends.keras.reference import load_weights

        load_weights(model, weights)
        return open_live(model, device, notes=("filled by its own load_weights",))
    from weightport.backends.torch.read import load_checkpoint
    from weightport.sources.stock import droppable
    from weightport.specs import NETWORKS

    notes = load_checkpoint(model, weights, droppable(NETWORKS[source.location].versions["torch"], source.settings))
    shared = "filled by a strict load_state_dict, after the step that unwraps and renames entries for both sides"
    return open_live(model, device, outputs, (shared, *notes))
