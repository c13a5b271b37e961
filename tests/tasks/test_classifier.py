"""`predict` and `eval`, through the command line."""

import json
import shutil

import keras
import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data
from sklearn.datasets import load_digits
from torch import nn

import weightport
from weightport.errors import WeightportError
from weightport.tasks.classifier import classify, from_model
from weightport.tasks.evaluate import class_indices


def answer(cli, *arguments):
    result = cli(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """A LeNet trained in Keras, its conversion, and a folder of digits that it has not seen."""
    home, found = tmp_path_factory.mktemp("digits"), load_digits()
    images = [Image.fromarray((x * 15).astype(np.uint8)).resize((28, 28), Image.BILINEAR) for x in found.images]
    x, y = np.stack(images)[..., None].astype(np.float32) / 255, found.target
    keras.utils.set_random_seed(0)
    model = weightport.load("lenet", weights="random").to_keras()
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x[:600], y[:600], epochs=1, verbose=0)
    model.save(home / "lenet.keras")
    for i in range(1600, len(y)):
        (home / "test" / str(y[i])).mkdir(parents=True, exist_ok=True)
        images[i].save(home / "test" / str(y[i]) / f"{i}.PNG")
    for stray in ("test/.DS_Store", "test/3/.DS_Store", "test/3/notes.txt"):
        (home / stray).write_text("not an image")
    weightport.convert(home / "lenet.keras", "torch", home / "torch", verify=False)
    return home, x, y, np.asarray(model(x[1600:]))


def test_a_trained_lenet_has_the_same_error_after_conversion(cli, digits):
    home, _, y, scores = digits
    hits = np.argsort(-scores, axis=1) == y[1600:, None]
    expected = {"top1_error": 1 - hits[:, 0].mean(), "top5_error": 1 - hits[:, :5].any(1).mean(), "images": len(hits)}
    assert 0 < expected["top1_error"] < 0.5
    for source in (home / "lenet.keras", home / "torch"):
        result = answer(cli, "eval", source, home / "test", "--batch-size", 50)
        assert {key: result[key] for key in expected} == pytest.approx(expected)
    assert f"top-1 error {expected['top1_error']:.2%}" in cli("eval", home / "torch", home / "test").stdout


def test_it_goes_on_learning_in_pytorch(digits):
    home, x, y, _ = digits
    torch.manual_seed(0)
    module = weightport.load(home / "lenet.keras").to_torch()
    x, y = torch.from_numpy(x).permute(0, 3, 1, 2), torch.from_numpy(y)

    def loss(rows):
        return nn.functional.nll_loss(module(x[rows]).clamp_min(1e-9).log(), y[rows])

    before, optimizer = loss(slice(1600, None)).item(), torch.optim.Adam(module.train().parameters())
    for start in range(600, 1600, 25):
        optimizer.zero_grad()
        loss(slice(start, start + 25)).backward()
        optimizer.step()
    module.eval()
    assert loss(slice(1600, None)).item() < 0.8 * before


def test_predict_gives_the_models_own_probabilities(cli, digits, tmp_path):
    home, _, y, scores = digits
    (tmp_path / "labels.txt").write_text("\n".join(f"digit {i}" for i in range(10)))
    images = [home / "test" / str(y[i]) / f"{i}.PNG" for i in (1600, 1601)]
    found = answer(cli, "predict", home / "torch", *images, "--top", 99, "--labels", tmp_path / "labels.txt")
    for guesses, row in zip(found, scores[:2], strict=True):
        assert [(g["index"], g["label"]) for g in guesses] == [(i, f"digit {i}") for i in np.argsort(-row)]
        assert [g["probability"] for g in guesses] == pytest.approx(sorted(row, reverse=True), abs=1e-5)


def test_bad_input_is_named(cli, digits, tmp_path):
    home = digits[0]
    shutil.copytree(home / "test", tmp_path / "test")
    (tmp_path / "test/4/broken.jpg").write_text("<html>")
    (tmp_path / "labels.txt").write_text("one\ntwo")
    for arguments, named in [
        ((tmp_path / "test",), "broken.jpg"),
        ((home / "test/3",), "no images in subfolders"),
        ((home / "test", "--labels", tmp_path / "labels.txt"), "has 2 lines, and the model 10 classes"),
        ((home / "test", "--preprocess", "caffe"), "grey"),
        ((home / "test", "--to", "keras"), "runs as it is"),
    ]:
        result = cli("eval", home / "torch", *arguments)
        assert (result.exit_code, result.stdout) == (2, "")
        assert named in result.stderr


@pytest.mark.parametrize(
    ("units", "activation", "expected"),
    [
        (3, None, [0.2, 0.6, 0.2]),
        (3, "softmax", [0.2, 0.6, 0.2]),
        (3, "log_softmax", [0.2, 0.6, 0.2]),
        (3, "sigmoid", [0.75, 0.9, 0.75]),
        (1, "sigmoid", [0.25, 0.75]),
        (1, None, [0.25, 0.75]),
    ],
)
def test_every_kind_of_score_becomes_a_probability(tmp_path, units, activation, expected):
    from weightport.sources import load_source

    layers = keras.layers
    model = keras.Sequential(
        [keras.Input((1, 1, 1)), layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(units, activation)]
    )
    model.layers[-1].kernel.assign(np.log([[3, 9, 3][:units]]))
    Image.new("L", (5, 4), 255).save(tmp_path / "white.png")  # which reaches the dense layer as 1
    (guesses,) = classify(from_model(load_source(model), "torch"), [tmp_path / "white.png"], 3)
    assert {guess.index: guess.probability for guess in guesses} == pytest.approx(dict(enumerate(expected)), abs=1e-6)


@pytest.mark.parametrize(
    "start",
    [
        lambda x: keras.layers.Rescaling(1 / 255)(keras.layers.Resizing(2, 2)(x)),
        lambda x: keras.layers.Rescaling(1 / 255)(keras.layers.CenterCrop(2, 2)(keras.layers.RandomFlip()(x))),
        lambda x: x / 127.5 - 1,
        lambda x: keras.applications.vgg16.preprocess_input(x)[..., :1] - (254 - 103.939),
        lambda x: x * 255 - 254,
        lambda x: keras.layers.Rescaling(2, -1)(keras.layers.Resizing(2, 2)(x)),
    ],
)
def test_a_white_pixel_comes_in_the_range_that_the_model_expects(start):
    from weightport.sources import load_source

    image = keras.Input((4, 4, 3))
    model = keras.Model(image, keras.layers.GlobalMaxPooling2D()(start(image)))
    classifier = from_model(load_source(model), "torch")
    result = classifier.runner.run([classifier.prepare(Image.new("RGB", (4, 4), "white"))], "float32", ())
    np.testing.assert_allclose(result.outputs[0], 1, rtol=1e-4)


def test_a_folder_that_takes_any_size_is_given_one(cli, tmp_path):
    ends = [keras.layers.ZeroPadding2D(((1, 0), (0, 0))), keras.layers.GlobalAveragePooling2D()]
    weightport.convert(keras.Sequential([keras.Input((None, None, 1)), *ends]), "torch", tmp_path / "out", verify=False)
    Image.new("L", (5, 4), 255).save(tmp_path / "white.png")
    arguments = "predict", tmp_path / "out", tmp_path / "white.png"
    assert "--input-shape" in cli(*arguments).stderr
    assert "free sizes" in cli(*arguments, "--input-shape", "3,9,1").stderr
    ((best, _),) = answer(cli, *arguments, "--input-shape", "1,3,9")
    assert best["probability"] == pytest.approx(1 / (1 + np.exp(-3 / 4)))  # three white rows of four


def test_a_model_that_is_no_image_classifier_is_refused(cli, tmp_path):
    Image.new("L", (5, 4)).save(tmp_path / "a.png")
    result = cli("predict", "lenet_pen", tmp_path / "a.png", "--weights", "random")
    assert result.exit_code == 2
    assert "takes 20×18×5" in result.stderr


def test_subfolders_go_by_label_index_or_id():
    from weightport.checkpoints import imagenet_labels

    labels = imagenet_labels()
    names = ["n02123045", "007", "Golden_Retriever"]
    assert class_indices(names, labels, 1000) == {"n02123045": 281, "007": 7, "Golden_Retriever": 207}
    assert class_indices(["dog", "cat"], (), 2) == {"cat": 0, "dog": 1}
    assert class_indices(["10", "2"], ("1", "10", "2"), 3) == {"10": 1, "2": 2}
    for name in ("1000", "unicorn", "n00000000"):
        with pytest.raises(WeightportError, match=f"No class fits the subfolder '{name}'"):
            class_indices([name], labels, 1000)
    with pytest.raises(WeightportError, match=r"fits the classes \[0, 2\]"):
        class_indices(["crane"], ("crane", "swan", "crane"), 3)


def test_real_weights_name_the_cat_in_both_frameworks(cli, tmp_path):
    Image.fromarray(data.chelsea()).convert("CMYK").save(tmp_path / "cat.JPG")
    source = "resnet18", "--weights", "hf:timm/resnet18.a1_in1k"
    assert cli("convert", *source, "--to", "keras", "-o", tmp_path / "out", "--no-verify").exit_code == 0
    runs = [source, (*source, "--to", "keras"), (tmp_path / "out",)]
    first, *others = (answer(cli, "predict", *given, tmp_path / "cat.JPG")[0] for given in runs)
    assert 281 <= first[0]["index"] <= 285
    assert "cat" in " ".join(guess["label"] for guess in first)
    for other in others:
        assert [guess["label"] for guess in other] == [guess["label"] for guess in first]
        assert [g["probability"] for g in other] == pytest.approx([g["probability"] for g in first], abs=1e-4)
