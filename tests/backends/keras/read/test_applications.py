"""`keras.applications`: one model of each kind that the zoo's tests do not cover, and all of them in the sweep."""

import pytest

from tools.keras_sweep import measure, names

CROSS_SECTION = ("MobileNetV3Small", "EfficientNetV2B0", "ConvNeXtTiny", "Xception")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in CROSS_SECTION else pytest.mark.sweep) for name in names()]
)
def test_a_model_equals_its_conversion(name):
    result = measure(name)
    assert result["passed"], result
