"""Comparing a converted folder with a reference, through nothing but the frameworks' own interfaces."""

import runpy

import numpy as np
import pytest

import weightport
from tests.calibration import calibrate_keras, calibrate_torch, sample

LIMIT = 1e-4
OTHER = {"keras": "torch", "torch": "keras"}


def case(*values, quick):
    """A row of a table, which is left to the sweep unless it is `quick`."""
    return pytest.param(*values, marks=() if quick else pytest.mark.sweep)


def outputs(model, x, device="cpu"):
    """What a model of either framework makes of channels-last images, as channels-last arrays."""
    import keras
    import torch

    with torch.no_grad():
        if hasattr(model, "predict"):  # Keras 2 or 3
            results = keras.tree.flatten(model(x, training=False))
        else:
            results = model.to(device)(torch.from_numpy(x).permute(0, 3, 1, 2).contiguous().to(device))
            results = [y.movedim(1, -1) for y in (results if isinstance(results, tuple) else [results])]
    assert device == "cpu" or all(y.is_cuda for y in results)
    return [y.cpu().numpy() if torch.is_tensor(y) else np.asarray(y) for y in results]


def error(expected, found):
    assert expected.shape == found.shape
    return np.abs(expected - found).max() / np.abs(expected).max()


def assert_equal(expected, found):
    """Each output is within the limit, also before a softmax, and differs between samples by far more."""
    errors = []
    for a, b in zip(expected, found, strict=True):
        assert error(a[0], a[1]) > 30 * LIMIT, "the reference barely depends on its input"
        errors.append(error(a, b))
        if a.ndim == 2 and a.min() > 0 and np.allclose(a.sum(axis=1), 1):
            logits = [np.log(p) - np.log(p).mean(axis=1, keepdims=True) for p in (a, b)]
            errors.append(error(*logits))
    assert np.max(errors) < LIMIT
    return float(np.max(errors))


def saved(model, framework, shape, folder, suffix=".weights.h5"):
    """Calibrate a model for channels-last inputs of `shape`, and let its own framework save it. `suffix` is Keras'."""
    if framework == "keras":
        calibrate_keras(model, [sample(shape)])
        (model.save if suffix == ".keras" else model.save_weights)(path := folder / f"reference{suffix}")
    else:
        import torch

        torch.save(calibrate_torch(model, (shape[-1], *shape[:-1])).state_dict(), path := folder / "reference.pth")
    return path


def converted(source, to, folder, **options):
    """What the `model.py` of a conversion defines. The tests do the verifying."""
    done = weightport.convert(source, to, folder / to, verify=False, **options)
    return runpy.run_path(str(done.folder / "model.py"))


def trainable(model):
    weights = model.trainable_weights if hasattr(model, "trainable_weights") else model.parameters()
    return sum(int(np.prod(weight.shape)) for weight in weights)
