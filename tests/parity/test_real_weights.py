"""ImageNet weights on photographs. These tests fetch timm's files from huggingface.co, and nothing from elsewhere."""

import runpy

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from PIL import Image
from skimage import data

import weightport
from tests.parity.comparing import assert_equal, case, converted, outputs
from tests.serving import serving
from weightport.checkpoints import imagenet_labels

PHOTOGRAPHS = [Image.fromarray(photograph()) for photograph in (data.chelsea, data.coffee, data.astronaut)]


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    with serving(monkeypatch, tmp_path) as server:
        yield server


def state_dict(repository):
    from safetensors.torch import load_file

    return load_file(hf_hub_download(repository, "model.safetensors"))


def top_five(scores):
    return np.argsort(-scores, axis=1)[:, :5].tolist()


def assert_same_answers(reference, x, made):
    """The folder's own preprocessing gives `x`, and its model the reference's answers, which are right."""
    ours = np.concatenate([np.asarray(made["preprocess"](image)) for image in PHOTOGRAPHS])
    np.testing.assert_allclose(np.moveaxis(ours, 1, -1) if ours.shape[1] == 3 else ours, x, atol=1e-5)
    expected, found = outputs(reference, x), outputs(made["load"](), x)
    assert top_five(found[0]) == top_five(expected[0])
    cat, coffee, _ = (imagenet_labels()[index] for index in found[0].argmax(axis=1))
    assert cat in ("Egyptian cat", "tabby", "tiger cat")
    assert coffee in ("espresso", "cup")
    return assert_equal(expected, found)


def batch(transform):
    return np.stack([transform(image).permute(1, 2, 0).numpy() for image in PHOTOGRAPHS])


@pytest.mark.parametrize("name", [case(n, quick=n != "resnet34") for n in ("resnet18", "resnet34", "densenet121")])
def test_torchvisions_weights(name, tmp_path, record_property):
    from torchvision import models

    reference = models.get_model(name).eval()
    reference.load_state_dict(state_dict(f"timm/{name}.tv_in1k"))
    x = batch(models.get_model_weights(name).DEFAULT.transforms())
    record_property("error", assert_same_answers(reference, x, converted(name, "keras", tmp_path, framework="torch")))


@pytest.mark.sweep
def test_torchvisions_vgg16_whose_mirror_stores_two_dense_layers_as_convolutions(tmp_path, record_property):
    from torchvision import models

    reference, state = models.vgg16(init_weights=False).eval(), state_dict("timm/vgg16.tv_in1k")
    for theirs, ours in ("pre_logits.fc1", 0), ("pre_logits.fc2", 3), ("head.fc", 6):
        state[f"classifier.{ours}.weight"] = state.pop(f"{theirs}.weight").flatten(1)
        state[f"classifier.{ours}.bias"] = state.pop(f"{theirs}.bias")
    reference.load_state_dict(state)
    made = converted("vgg16", "keras", tmp_path, framework="torch")
    record_property("error", assert_same_answers(reference, batch(models.VGG16_Weights.DEFAULT.transforms()), made))


@pytest.mark.parametrize(
    "model",
    [
        case("resnet50.a1_in1k", quick=True),
        case("inception_v3.tv_in1k", quick=False),  # expects -1..1, and no transform_input
    ],
)
def test_a_timm_repository_with_its_own_preprocessing(model, tmp_path, record_property):
    import timm

    reference = timm.create_model(model, pretrained=True).eval()
    x = batch(timm.data.create_transform(**timm.data.resolve_model_data_config(reference)))
    made = converted(model.partition(".")[0], "keras", tmp_path, weights=f"hf:timm/{model}")
    record_property("error", assert_same_answers(reference, x, made))


def test_inception_v3_to_keras_and_back(tmp_path, record_property):
    import keras
    from torchvision import models

    reference = models.inception_v3(aux_logits=False, transform_input=True, init_weights=False).eval()
    reference.load_state_dict(state_dict("timm/inception_v3.tv_in1k"))
    x = batch(models.Inception_V3_Weights.DEFAULT.transforms())

    done = weightport.convert("inception_v3", "keras", tmp_path / "there", framework="torch")
    assert done.report.passed
    made = runpy.run_path(str(done.folder / "model.py"))
    made["load"] = lambda: keras.saving.load_model(done.folder / "model.keras", safe_mode=True)
    record_property("error", assert_same_answers(reference, x, made))

    back = converted(done.folder / "model.keras", "torch", tmp_path)["load"]()
    record_property("error", assert_equal(outputs(reference, x), outputs(back, x)))


def in_keras_layout(path):
    """torchvision's InceptionV3 weights in the layout of Keras' published file, which has no gamma."""
    import tf_keras
    from torchvision import models

    state = {key: tensor.numpy() for key, tensor in state_dict("timm/inception_v3.tv_in1k").items()}
    tf_keras.backend.clear_session()
    model = tf_keras.applications.InceptionV3(weights=None)
    # Both classes make their convolutions in the same order, and Keras numbers layers as they are made.
    names = [name for name, _ in models.inception_v3(aux_logits=False, init_weights=False).named_modules()]
    for number, unit in enumerate(name.removesuffix(".conv") for name in names if name.endswith(".conv")):
        gamma, beta, mean, variance = (
            state[f"{unit}.bn.{k}"] for k in ("weight", "bias", "running_mean", "running_var")
        )
        suffix = f"_{number}" if number else ""
        model.get_layer(f"conv2d{suffix}").set_weights([state[f"{unit}.conv.weight"].transpose(2, 3, 1, 0) * gamma])
        model.get_layer(f"batch_normalization{suffix}").set_weights([beta, mean * gamma, variance])
    model.get_layer("predictions").set_weights([state["fc.weight"].T, state["fc.bias"]])
    model.save_weights(path)
    return path


def test_inception_v3_from_keras_through_a_download_and_from_a_file(server, cli, tmp_path, record_property):
    import keras

    file = in_keras_layout(tmp_path / "x.h5")
    checkpoint = server.publish("keras", "inception_v3", file.read_bytes())
    command = ("convert", "inception_v3", "--from", "keras", "--to", "torch", "-o")

    result = cli(*command, tmp_path / "downloaded")
    assert result.exit_code == 0, result.stderr
    assert server.requests == [("GET", f"/{checkpoint.path.name}")]
    reference = keras.applications.InceptionV3(weights=str(file))
    squeezed = np.stack([image.resize((299, 299), Image.Resampling.BILINEAR) for image in PHOTOGRAPHS])
    x = keras.applications.inception_v3.preprocess_input(squeezed.astype(np.float32))
    made = runpy.run_path(str(tmp_path / "downloaded" / "model.py"))
    record_property("error", assert_same_answers(reference, x, made))

    assert cli(*command, tmp_path / "given", "--weights", file, "--no-verify").exit_code == 0
    for name in "model.py", "model.safetensors":
        assert (tmp_path / "given" / name).read_bytes() == (tmp_path / "downloaded" / name).read_bytes()
