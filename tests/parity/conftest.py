import importlib.util
import os

import pytest

from weightport.backends.runner import torch_without_tf32

if not importlib.util.find_spec("tensorflow"):
    os.environ.setdefault("KERAS_BACKEND", "torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Where both frameworks build and run their models."""
    import keras

    if request.param == "cuda" and keras.backend.backend() != "torch":
        pytest.skip("on a GPU these tests run with KERAS_BACKEND=torch")
    # Under "cpu:0", Keras' torch backend copies its variables, and they cease to be parameters.
    with keras.device("gpu:0" if request.param == "cuda" else "cpu"), torch_without_tf32():
        yield request.param
    keras.backend.clear_session(free_memory=False)
