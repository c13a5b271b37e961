"""Each network with a stock class equals that class in the other framework. The registry supplies the cases."""

import pkgutil
import re

import pytest

import weightport
from tests.calibration import sample
from tests.parity.comparing import OTHER, assert_equal, case, converted, outputs, saved, trainable
from tests.serving import serving
from weightport.sources.settings import defaults
from weightport.specs import NETWORKS

SHAPE = (109, 88, 3)  # one side odd and one even, as padding and rounding treat them differently
QUICK = {("inception_v3", "keras"), ("resnet50", "keras"), ("resnet18", "torch"), ("squeezenet1_0", "torch")}
STOCK = [(name, framework) for name, net in NETWORKS.items() for framework, v in net.versions.items() if v.stock]


def stock(name, framework, shape, classes, aux=False, transform_input=False):
    version = NETWORKS[name].versions[framework]
    if framework == "keras":
        return pkgutil.resolve_name(version.stock)(weights=None, input_shape=shape, classes=classes)
    extra = {"aux_logits": aux, "transform_input": transform_input, "init_weights": False} if version.optional else {}
    return pkgutil.resolve_name(version.stock)(num_classes=classes, **extra)


@pytest.mark.parametrize(("name", "framework"), [case(*pair, quick=pair in QUICK) for pair in STOCK])
def test_equals_the_stock_class(name, framework, device, tmp_path, record_property):
    reference = stock(name, framework, SHAPE, classes=37)
    settings = {"input_size": SHAPE[:2]}
    if "transform_input" in defaults(NETWORKS[name].versions[framework].build):
        settings["transform_input"] = False
    weights = saved(reference, framework, SHAPE, tmp_path, ".keras")

    model = converted(name, OTHER[framework], tmp_path, weights=weights, settings=settings)["load"]()

    x = sample(SHAPE, batch=2, seed=7)
    record_property("error", assert_equal(outputs(reference, x, device), outputs(model, x, device)))
    assert trainable(model) == trainable(reference)


@pytest.mark.parametrize(("name", "size"), [case("googlenet", 100, quick=True), case("inception_v3", 299, quick=False)])
def test_auxiliary_heads_and_input_transform(name, size, device, tmp_path, record_property):
    shape = (size, size, 3)
    reference = stock(name, "torch", shape, classes=12, aux=True, transform_input=True)
    # The heads answer only in training, for which the flag of the outermost module is enough.
    reference.register_forward_pre_hook(lambda module, _: setattr(module, "training", True))
    weights = saved(reference, "torch", shape, tmp_path)

    settings = {"input_size": size, "aux": True, "transform_input": True}
    model = converted(name, "keras", tmp_path, weights=weights, settings=settings)["load"]()

    x = sample(shape, batch=2, seed=7)
    expected = outputs(reference, x, device)
    assert len(expected) > 1
    record_property("error", assert_equal(expected, outputs(model, x, device)))


@pytest.mark.parametrize(
    "name",
    [case(name, quick=name == "vgg16") for name in ("vgg16", "resnet50", "densenet121", "inception_v3")],
)
def test_a_keras_file_without_a_top_takes_any_size(name, device, tmp_path, record_property):
    reference = pkgutil.resolve_name(NETWORKS[name].versions["keras"].stock)(weights=None, include_top=False)
    model = converted(name, "torch", tmp_path, weights=saved(reference, "keras", SHAPE, tmp_path))["load"]()
    for shape in (SHAPE, (80, 131, 3)):
        x = sample(shape, batch=2, seed=7)
        record_property("error", assert_equal(outputs(reference, x, device), outputs(model, x, device)))


def as_published(name, framework, folder):
    """A stock class, and its calibrated weights in the old format of the file that its framework publishes."""
    if framework == "keras":
        import tf_keras

        stock_name = NETWORKS[name].versions["keras"].stock.partition(":")[2]
        reference = getattr(tf_keras.applications, stock_name)(weights=None, include_top=name != "vgg19")
        return reference, saved(reference, "keras", (224, 224, 3), folder, ".h5")
    import torch

    reference = stock(name, "torch", None, classes=1000)
    state = torch.load(path := saved(reference, "torch", SHAPE, folder))
    old = {re.sub(r"(denselayer\d+\.(norm|conv))(\d)", r"\1.\3", k): v for k, v in state.items() if v.ndim}
    torch.save(old, path, _use_new_zipfile_serialization=False)
    return reference, path


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "framework"),
    [("vgg19", "keras"), ("resnet50", "keras"), ("densenet121", "keras"), ("densenet169", "torch")],
)
def test_a_download_in_the_published_format(name, framework, monkeypatch, tmp_path, record_property):
    reference, path = as_published(name, framework, tmp_path)
    with serving(monkeypatch, tmp_path) as server:
        server.publish(framework, name, path.read_bytes(), headless=None)
        model = weightport.load(name, framework=framework, settings={"include_top": name != "vgg19"})
    made, x = getattr(model, f"to_{OTHER[framework]}")(), sample((224, 224, 3), batch=2, seed=7)
    record_property("error", assert_equal(outputs(reference, x), outputs(made, x)))
    assert weightport.verify(model, made).passed
