"""Whole models of the kinds that people publish, saved with their optimizer by both generations of Keras."""

import keras
import pytest
import tf_keras

from tests.backends.keras.read.customary import MODELS, caffe_preprocessing, compiled
from tests.backends.keras.read.parity import check, scramble


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "keras2"])
@pytest.mark.parametrize("build", MODELS)
def test_a_customary_model(build, library, tmp_path):
    archive = () if (build, library) == (caffe_preprocessing, tf_keras) else ("keras",)  # it cannot hold an ellipsis
    check(compiled(library, scramble(build(library))), tmp_path, ("h5", *archive, "live", "again"), limit=1e-4)
