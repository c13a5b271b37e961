"""A LeNet that Keras trained on scikit-learn's digits (Alpaydin and Kaynak, UCI) is the same classifier in PyTorch."""

import json

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from tests.parity import keras_references
from tests.parity.comparing import converted, outputs

TRAINING = 1400


def test_same_error_after_conversion_and_it_goes_on_learning(cli, tmp_path, record_property):
    import keras
    import torch

    digits = load_digits()
    images = [Image.fromarray((d * 15).astype(np.uint8)).resize((28, 28)) for d in digits.images]
    x, y = np.stack(images)[..., None].astype(np.float32) / 255, digits.target
    for i in range(TRAINING, len(y)):
        (folder := tmp_path / "digits" / str(y[i])).mkdir(parents=True, exist_ok=True)
        images[i].save(folder / f"{i}.png")

    def error(model):
        return np.mean(outputs(model, x[TRAINING:])[0].argmax(axis=1) != y[TRAINING:])

    keras.utils.set_random_seed(0)
    trained = keras_references.lenet()
    trained.compile("adam", "sparse_categorical_crossentropy")
    trained.fit(x[:512], y[:512], batch_size=32, verbose=0)
    trained.save(weights := tmp_path / "lenet.keras")
    before = error(trained)
    assert 0.1 < before < 0.5

    module = converted("lenet", "torch", tmp_path, weights=weights)["load"]()
    for source in weights, tmp_path / "torch":
        result = json.loads(cli("eval", source, tmp_path / "digits", "--json").stdout)
        assert (result["top1_error"], result["images"]) == (before, len(y) - TRAINING)

    torch.manual_seed(0)
    optimiser = torch.optim.Adam(module.train().parameters())
    pixels, labels = torch.from_numpy(x).permute(0, 3, 1, 2), torch.from_numpy(y)
    for rows in torch.randperm(TRAINING).repeat(2).split(32):
        optimiser.zero_grad()
        torch.nn.functional.nll_loss(module(pixels[rows]).log(), labels[rows]).backward()
        optimiser.step()
    after = error(module.eval())
    record_property("errors", (float(before), float(after)))
    assert after < 0.6 * before
