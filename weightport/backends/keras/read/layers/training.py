"""Layers that act in training only"""

from typing import Any, Literal

from weightport.backends.keras.read.call import Call, DataFormat, Value, reads
from weightport.backends.keras.read.network import Refusal
from weightport.ir import ops
from weightport.ir.shapes import Shape

AIDS_LEFT_OUT = "Regularizers and constraints belong to Keras' training loop, and are not carried over"
_AUGMENTATIONS = """
    AugMix CutMix MixUp RandAugment RandomBrightness RandomColorDegeneration RandomColorJitter RandomContrast
    RandomElasticTransform RandomErasing RandomFlip RandomGaussianBlur RandomGrayscale RandomHeight RandomHue
    RandomInvert RandomPerspective RandomPosterization RandomRotation RandomSaturation RandomSharpness RandomShear
    RandomTranslation RandomWidth RandomZoom
"""


def _drop(call: Call, x: Value, rate: float, unit: Literal["element", "channel", "sample"]) -> Value:
    _refuse_training(call)
    return x if call.training is False else call.each(ops.Dropout(rate, unit), x)


def _refuse_training(call: Call) -> None:
    if call.training:
        raise Refusal("is called with training=True, so its result is random")


@reads("Dropout")
def dropout(call: Call, x: Value, rate: float, noise_shape: Shape | None = None) -> Value:
    if noise_shape is None:
        return _drop(call, x, rate, "element")
    if len(noise_shape) == x.rank > 1 and noise_shape[0] != 1:
        shared = [axis for axis in range(1, x.rank) if noise_shape[axis] == 1]
        if len(shared) == x.rank - 1:
            return _drop(call, x, rate, "sample")
        if not shared:
            return _drop(call, x, rate, "element")
        if shared == sorted(x.layout[1:-1]):
            return _drop(call, x, rate, "channel")
    return noise(call, x)


@reads("SpatialDropout#D")
def spatial_dropout(
    call: Call, x: Value, rate: float, data_format: DataFormat = None, noise_shape: Any = None
) -> Value:
    # Keras 2 leaves `data_format` out of this layer's config, so there the layers before it have to tell.
    return _drop(call, call.image(x, data_format) if data_format else x, rate, "channel")


@reads("StochasticDepth")
def stochastic_depth(call: Call, x: Value, drop_path_rate: float) -> Value:
    return _drop(call, x, drop_path_rate, "sample")


@reads("GaussianNoise GaussianDropout AlphaDropout")
def noise(call: Call, x: Value, **_: Any) -> Value:
    """Whatever the settings are, inference does not see them."""
    _refuse_training(call)
    call.note("Augmentation and noise act in training only, and are left out")
    return x


@reads(_AUGMENTATIONS)
def augmentation(call: Call, x: Value, **_: Any) -> Value:
    return noise(call, x)


@reads("ActivityRegularization")
def activity_penalty(call: Call, x: Value, l1: float = 0.0, l2: float = 0.0) -> Value:
    call.note(AIDS_LEFT_OUT)
    return x


@reads(operations="StopGradient")
def stop_gradient(call: Call, x: Value) -> Value:
    call.note("Gradients flow through what was a stop_gradient")
    return x
