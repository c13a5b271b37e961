"""Files that users make by fine-tuning a stock class, given with the name of their network."""

import pytest

from tests.calibration import sample
from tests.parity.comparing import assert_equal, outputs, saved
from weightport import WeightportError, load, verify
from weightport.sources import reopen

SHAPE = (40, 50, 3)


@pytest.fixture(scope="module")
def base():
    import keras

    return keras.applications.ResNet50(weights=None, include_top=False, input_shape=SHAPE)


def with_head(base, path, classes=5, activation="softmax", pool="GlobalAveragePooling2D", nested=False):
    import keras

    head = [getattr(keras.layers, pool)(), keras.layers.Dropout(0.3), keras.layers.Dense(classes, activation)]
    if nested:
        model = keras.Sequential([keras.Input(SHAPE), base, *head])
    else:
        model = keras.Model(base.input, head[2](head[1](head[0](base.output))))
    (model.save_weights if path.name.endswith(".weights.h5") else model.save)(path)


def test_a_whole_keras_model_gives_its_classes_and_its_size(base, tmp_path):
    with_head(base, path := tmp_path / "tuned.keras")
    model = load("resnet50", weights=path)
    assert "Took input_shape=[40, 50, 3] and classes=5 from the file." in model.notes
    assert (model.preprocessing.size, model.preprocessing.channels, model.labels) == (SHAPE[:2], "BGR", ())
    assert reopen(model.source).graph == model.graph
    assert load("resnet50", weights=path, settings={"input_size": 64}).graph.nodes[0].shape == (None, 64, 64, 3)


@pytest.mark.parametrize(
    ("file", "head", "message"),
    [
        ("tuned.keras", {"activation": "sigmoid"}, r"(?s)source has .*sigmoid.*target has 'softmax'.*give \S+ as the"),
        ("tuned.h5", {"pool": "GlobalMaxPooling2D"}, r"(?s)max in the source and mean in the target.*give \S+ as the"),
        ("tuned.weights.h5", {"nested": True}, "nested base.*Save the whole model"),
        ("tuned.weights.h5", {"classes": 1, "activation": "sigmoid"}, "always 1.*Save the whole model"),
    ],
)
def test_another_head_is_not_taken_for_the_stock_one(base, file, head, message, tmp_path):
    with_head(base, tmp_path / file, **head)
    with pytest.raises(WeightportError, match=message):
        load("resnet50", weights=tmp_path / file)


def test_another_epsilon_is_refused(base, monkeypatch, tmp_path):
    monkeypatch.setattr(base.get_layer("conv3_block2_1_bn"), "epsilon", 1e-3)
    with_head(base, tmp_path / "tuned.keras")
    with pytest.raises(WeightportError, match=r"epsilon of 'conv3_block2_1_bn' is 0\.001 in the source"):
        load("resnet50", weights=tmp_path / "tuned.keras")


def test_a_training_checkpoint_with_dropout_before_its_new_classifier(tmp_path):
    import torch
    import torchvision

    reference, x = torchvision.models.resnet18(), sample(SHAPE, batch=2, seed=3)
    reference.fc = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(512, 6))
    path = saved(reference, "torch", SHAPE, tmp_path)
    torch.save({"epoch": 3, "state_dict": torch.nn.DataParallel(reference).state_dict()}, path)
    model = load("resnet18", weights=path, settings={"input_size": SHAPE[:2]})
    converted = model.to_keras()
    assert_equal(outputs(reference, x), outputs(converted, x))
    assert verify(model, converted).passed
