"""Each network without a stock class equals a model that was written without the builder, given that model's file."""

import keras
import pytest

from tests.calibration import sample
from tests.parity import keras_references, torch_references
from tests.parity.comparing import LIMIT, OTHER, assert_equal, case, converted, error, outputs, saved, trainable
from weightport.specs import NETWORKS

REFERENCES = {"keras": keras_references, "torch": torch_references}
WITHOUT_STOCK = [name for name, net in NETWORKS.items() if not all(v.stock for v in net.versions.values())]
SLOW = {"alexnet_2012", "vgg_flowers", "inception_v2"}


def test_every_network_has_a_reference():
    assert [name for name in WITHOUT_STOCK if not any(hasattr(module, name) for module in REFERENCES.values())] == []


@pytest.mark.parametrize(
    ("name", "framework"),
    [
        case(name, framework, quick=name not in SLOW)
        for name in WITHOUT_STOCK
        for framework, module in REFERENCES.items()
        if hasattr(module, name)
    ],
)
def test_equals_an_independent_model(name, framework, device, tmp_path, record_property):
    reference = getattr(REFERENCES[framework], name)()
    graph = NETWORKS[name].versions[framework].build()
    shape = reference.input_shape[1:] if framework == "keras" else graph[graph.inputs[0]].shape[1:]
    weights = saved(reference, framework, shape, tmp_path)
    x = sample(shape, batch=2, seed=7)
    expected = outputs(reference, x, device)

    for to in (OTHER[framework], framework):
        model = converted(name, to, tmp_path, weights=weights, settings={"input_size": shape[:2]})["load"]()
        record_property("error", assert_equal(expected, outputs(model, x, device)))
        assert trainable(model) == trainable(reference)
    opened = keras.saving.load_model(tmp_path / "keras" / "model.keras", safe_mode=True)
    assert_equal(expected, outputs(opened, x, device))


def test_each_round_of_routing_counts(tmp_path):
    reference, shape = torch_references.Capsules(rounds=2), (28, 28, 1)
    weights, x = saved(reference, "torch", shape, tmp_path), sample(shape, batch=2)
    two = converted("capsnet", "torch", tmp_path / "two", weights=weights, settings={"rounds": 2})["load"]()
    three = converted("capsnet", "torch", tmp_path / "three", weights=weights)["load"]()
    assert_equal(outputs(reference, x), outputs(two, x))
    assert error(*outputs(reference, x), *outputs(three, x)) > 100 * LIMIT


def test_response_norm_on_values_large_enough_to_feel_it(device):
    import torch

    import weightport
    from weightport import ir
    from weightport.specs.parts import local_response_norm

    model = weightport.load(ir.network(ir.input([4, 5, 9]) | local_response_norm()))
    x = 100 * sample((4, 5, 9))
    expected = outputs(torch.nn.LocalResponseNorm(5, alpha=5 * 1e-4, beta=0.75, k=2), x, device)
    assert_equal(expected, outputs(model.to_keras(), x, device))
    assert_equal(expected, outputs(model.to_torch(), x, device))
