import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from weightport.backends.source.preprocess import preprocess_source, preprocessor
from weightport.ir.model import Preprocessing

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
KERAS_MODES = {
    "tf": Preprocessing((29, 31), None, "nearest", "RGB", 127.5, (1.0,) * 3, (1.0,) * 3),
    "caffe": Preprocessing((29, 31), None, "nearest", "BGR", 1.0, (103.939, 116.779, 123.68), (1.0,) * 3),
    "torch": Preprocessing((29, 31), None, "bilinear", "RGB", 255.0, MEAN, STD),
}
GREY = Preprocessing((28, 28), None, "bilinear", "L", 255.0, (0.0,), (1.0,))


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8))


def for_torch(p):
    imports, text = preprocess_source(p, "torch")
    namespace = {}
    exec("\n".join([*imports, text]), namespace)
    return namespace["preprocess"]


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(451, 300), (300, 451), (256, 256), (257, 259), (256, 261), (17, 40), (1, 1)])
def test_equals_torchvision(size, interpolation):
    from torchvision.transforms import InterpolationMode
    from torchvision.transforms._presets import ImageClassification

    stock = ImageClassification(crop_size=224, resize_size=256, interpolation=InterpolationMode(interpolation))
    ours = for_torch(Preprocessing((224, 224), 256, interpolation, "RGB", 255.0, MEAN, STD))(noise(*size))
    assert ours.is_contiguous()
    assert ours.equal(stock(noise(*size))[None])


@pytest.mark.parametrize("mode", KERAS_MODES)
def test_equals_keras(mode):
    import keras

    p, file = KERAS_MODES[mode], io.BytesIO()
    noise(50, 70).save(file, "PNG")
    pixels = keras.utils.img_to_array(keras.utils.load_img(file, target_size=p.size, interpolation=p.interpolation))
    expected = keras.applications.imagenet_utils.preprocess_input(pixels[None], mode=mode)
    ours = preprocessor(p)(noise(50, 70))
    assert ours.dtype == np.float32
    np.testing.assert_allclose(ours, expected, atol=1e-6)
    np.testing.assert_array_equal(for_torch(p)(noise(50, 70)).numpy(), ours.transpose(0, 3, 1, 2))


def test_greyscale_keeps_a_channel_axis():
    image = Image.new("RGB", (40, 30), (51, 51, 51))
    np.testing.assert_allclose(preprocessor(GREY)(image), np.full((1, 28, 28, 1), 0.2))
    assert for_torch(GREY)(image).shape == (1, 1, 28, 28)


def test_source_is_formatted():
    cropped = Preprocessing((299, 299), 342, "bilinear", "RGB", 255.0, MEAN, STD)
    texts = [preprocess_source(p, f)[1] for p in [*KERAS_MODES.values(), GREY, cropped] for f in ("keras", "torch")]
    command = [sys.executable, "-m", "ruff", "format", "--isolated", "--diff", "-"]
    result = subprocess.run(command, input="\n\n".join(texts), text=True, capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr
