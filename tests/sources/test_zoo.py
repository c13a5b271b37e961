import re

import numpy as np
import pytest
from safetensors.numpy import save_file

import weightport
from tests.calibration import sample
from tests.parity.comparing import LIMIT, assert_equal, case, error, outputs, saved
from tests.serving import serving
from weightport import WeightportError, load
from weightport.backends import emitter
from weightport.ir.model import Model
from weightport.ir.weights import Weight
from weightport.sources import load_source, reopen
from weightport.sources.random import calibrated
from weightport.sources.zoo import networks_fitting
from weightport.specs import NETWORKS


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    with serving(monkeypatch, tmp_path) as server:
        yield server


def blank_state(name, **arguments):
    """The keys and shapes of a torchvision class, all zero."""
    import torch
    import torchvision

    with torch.device("meta"):
        state = torchvision.models.get_model(name, **arguments).state_dict()
    return {key: np.zeros(tensor.shape, np.float16) for key, tensor in state.items()}


def written(state, folder):
    save_file(state, path := folder / "weights.safetensors")
    return path


def blank_keras_file(name, folder, **settings):
    graph = NETWORKS[name].versions["keras"].build(**settings)
    stored = {key: Weight.of(np.zeros(shape, np.float32)) for key, shape in graph.weight_shapes.items()}
    emitter("keras").emit(Model(graph, stored)).write(folder)
    return folder / "model.keras"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("resnet5O", {}, "Did you mean resnet50?"),
        ("vgg16", {}, "--from keras or --from torch"),
        ("alexnet", {"framework": "keras"}, "alexnet is a torch network"),
        ("lenet", {}, "no published checkpoint. Give `--weights FILE`, or `--weights random`"),
        ("resnet34", {"framework": "keras"}, "no published checkpoint in keras (--from torch has one)"),
        ("alexnet", {"settings": {"clases": 3}}, "Choose from classes, include_top, input_shape, input_size"),
        ("inception_v3", {"framework": "keras", "settings": {"aux": True}}, "no setting 'aux'"),
        ("alexnet", {"settings": {"classes": 17}}, "has 1000 classes, not 17"),
        ("resnet18", {"input_shape": (99, 99, 3)}, "not 99 channels. In torch, --input-shape has the channels first"),
        ("vgg16", {"framework": "keras", "settings": {"input_size": 160}}, "is for inputs of 224×224"),
        ("alexnet", {"settings": {"classes": 0}}, "positive whole number"),
        ("alexnet", {"settings": {"include_top": "no"}}, "true or false"),
        ("alexnet", {"settings": {"input_size": "big"}}, "positive sizes"),
        ("alexnet", {"settings": {"input_size": [1, 2, 3]}}, "positive sizes"),
        ("alexnet", {"settings": {"input_size": 20}}, "larger than the input"),
        ("alexnet", {"settings": {"input_size": 99}, "input_shape": (3, 99, 99)}, "once"),
    ],
)
def test_a_mistake_is_refused_before_any_download(server, name, options, message):
    with pytest.raises(WeightportError, match=re.escape(message)):
        load(name, **options)
    assert server.requests == []


def test_a_structure_needs_no_flavour_and_no_download(server):
    model = load_source("vgg16", with_weights=False)
    assert (model.source.framework, model.stored, server.requests) == ("keras", {}, [])
    assert "--from torch gives the other" in model.notes[0]
    assert load_source("resnet34", with_weights=False).source.framework == "torch"
    assert load_source("googlenet", with_weights=False).source.stock_arguments["transform_input"] is True


def test_the_published_checkpoint_brings_its_settings(server, tmp_path):
    server.publish("torch", "googlenet", written(blank_state("googlenet", init_weights=False), tmp_path).read_bytes())
    model = load("googlenet", input_shape=(3, 112, 112))
    assert model.source.stock_arguments["transform_input"] is True
    assert (model.preprocessing.size, model.preprocessing.short_side) == ((112, 112), 128)
    assert (model.labels[281], model.licence) == ("tabby", "BSD-3-Clause")
    assert ["'aux1'" in model.notes[0], "'aux2'" in model.notes[1]] == [True, True]
    assert len(load("googlenet", settings={"aux": True}).graph.outputs) == 3
    # Without the transform, the preprocessing has to do its work.
    plain = load("googlenet", settings={"transform_input": False})
    assert plain.preprocessing.divisor == 127.5
    assert "-1..1" in plain.notes[0]


def test_auxiliary_heads_are_not_sought_in_a_mirror_that_lacks_them(server):
    with pytest.raises(WeightportError, match=r"inception_v3_google-0cc3c7bd\.pth: 404"):
        load("inception_v3", framework="torch", settings={"aux": True})


def test_keras_publishes_another_file_without_the_top(server):
    with pytest.raises(WeightportError, match=r"_notop\.h5: 404"):
        load("vgg19", framework="keras", settings={"include_top": False})


def test_transform_input_is_asked_for_and_classes_are_not(tmp_path):
    state = blank_state("inception_v3", init_weights=False)  # fine-tuning often leaves the auxiliary head as it was
    path = written(state | {key: state[key][:17] for key in ("fc.weight", "fc.bias")}, tmp_path)
    with pytest.raises(WeightportError, match="--set transform_input=true"):
        load("inception_v3", weights=path)
    model = load("inception_v3", weights=path, settings={"transform_input": True})
    assert (model.graph.nodes[-1].shape, model.labels) == ((None, 17), ())
    assert "Took classes=17 from the file." in model.notes
    assert reopen(model.source).graph == model.graph
    with pytest.raises(WeightportError, match=r"'fc.weight' is \[17, 2048\], not \[5, 2048\]"):
        load("inception_v3", weights=path, settings={"transform_input": True, "classes": 5})


@pytest.mark.parametrize("classes", [1, 2, 512, 1001])
def test_classes_come_from_a_convolutional_classifier_too(classes, tmp_path):
    path = written(blank_state("squeezenet1_1", num_classes=classes), tmp_path)
    assert load("squeezenet1_1", weights=path).graph.nodes[-1].shape == (None, classes)


def test_old_densenet_keys_load(tmp_path):
    state = blank_state("densenet121")
    old = {re.sub(r"(denselayer\d+\.(norm|conv))(\d)", r"\1.\3", key): value for key, value in state.items()}
    old["features.denseblock1.denselayer2.norm.2.bias"] += 3
    model = load("densenet121", weights=written(old, tmp_path))
    assert model.weights["features.denseblock1.denselayer2.norm2.beta"].min() == 3


@pytest.mark.parametrize("keys", [["layer3.1.bn2.running_var"], ["fc.weight", "fc.bias"]])
def test_a_missing_tensor_is_named(keys, tmp_path):
    state = {key: value for key, value in blank_state("resnet18").items() if key not in keys}
    with pytest.raises(WeightportError, match=f"missing from the file: '{keys[0]}'"):
        load("resnet18", weights=written(state, tmp_path))


def test_weights_for_another_network_say_which(tmp_path):
    path = written(blank_state("resnet34", num_classes=3), tmp_path)
    with pytest.raises(WeightportError, match=r"The file fits resnet34\."):
        load("resnet18", weights=path)
    with pytest.raises(WeightportError, match="holds torch weights, but --from keras"):
        load("resnet50", framework="keras", weights=path)
    assert networks_fitting(blank_keras_file("densenet121", tmp_path, include_top=False)) == ["densenet121"]
    assert networks_fitting(tmp_path / "model.py") == []


@pytest.mark.parametrize("name", ["lenet_pen", "capsnet", "inception_v1"])
def test_a_networks_own_keras_file_is_seen_to_be_that_network(name, tmp_path):
    assert load(name, weights=blank_keras_file(name, tmp_path)).notes == ()


def test_a_file_that_holds_no_weights(tmp_path):
    (path := tmp_path / "notes.pth").write_text("just some words")
    with pytest.raises(WeightportError, match="holds no weights"):
        load("resnet18", weights=path)


@pytest.mark.parametrize(
    "name",
    [case(name, quick=name == "squeezenet1_1") for name in ("squeezenet1_1", "densenet121", "resnet18", "vgg16_bn")],
)
def test_a_torchvision_network_without_its_top_is_verified(name, tmp_path):
    import torchvision

    whole = torchvision.models.get_model(name)
    path = saved(whole, "torch", (64, 64, 3), tmp_path)
    model = load(name, weights=path, settings={"include_top": False})
    converted, x = model.to_keras(), sample((70, 97, 3), batch=2)
    if name == "squeezenet1_1":
        assert_equal(outputs(whole.features, x), outputs(converted, x))
    assert weightport.verify(model, converted).passed


@pytest.mark.parametrize(
    ("name", "framework"),
    [
        case(
            name,
            framework,
            quick=name in ("lenet5", "lenet_pen", "capsnet") or (name, framework) == ("resnet18", "torch"),
        )
        for name in NETWORKS
        for framework in (("torch", "keras") if name.startswith(("lenet", "caps")) else ("torch",))
    ],
)
def test_random_weights_make_outputs_depend_on_inputs(name, framework):
    graph = next(iter(NETWORKS[name].versions.values())).build()
    model = calibrated(Model(graph), framework)
    assert {key: weight.shape for key, weight in model.stored.items()} == graph.weight_shapes
    x = sample(graph[graph.inputs[0]].shape[1:], batch=2, seed=5)
    (y,) = outputs(emitter("torch").build(model), x)
    assert error(y[0], y[1]) > 100 * LIMIT


def test_random_weights_are_the_same_each_time():
    first, second = (load("lenet5", weights="random").weights for _ in range(2))
    assert all(np.array_equal(first[key], second[key]) for key in first)
