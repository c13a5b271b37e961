import numpy as np
import pytest

import weightport
from tests.calibration import calibrate_keras, calibrate_torch
from tests.verification.nets import SHAPE, keras_net, torch_net

torch = pytest.importorskip("torch")
keras = pytest.importorskip("keras")
nn, L = torch.nn, keras.layers


def to_keras(module, **options):
    model = weightport.load(module, input_shape=SHAPE)
    return weightport.verify(model, model.to_keras(), **options)


def to_torch(net, **options):
    model = weightport.load(net)
    return weightport.verify(model, model.to_torch(), **options)


@pytest.mark.parametrize("direction", ["to keras", "to torch"])
def test_a_right_conversion_passes_every_check(direction):
    options = {"float64": True, "gradients": True}
    report = to_keras(torch_net(), **options) if direction == "to keras" else to_torch(keras_net(keras), **options)
    assert report and report.cause is None and report.error < 1e-5
    assert len(report.float32.layers) >= 5
    assert max(found.error for found in (*report.float64.outputs, *report.float64.layers)) < 1e-12
    assert len(report.training.gradients) >= 8 and len(report.training.updated) == len(report.training.gradients) + 2
    assert max(found.error for found in report.training.differences) < 1e-8


def test_the_models_are_left_as_they_were_found():
    module = torch_net().train()
    module.act.eval()
    net = weightport.load(module, input_shape=SHAPE).to_keras()
    state, weights = {key: value.clone() for key, value in module.state_dict().items()}, net.get_weights()
    attributes = [set(vars(layer)) for layer in net.layers]
    assert weightport.verify(module, net, float64=True, gradients=True)
    assert [layer.training for layer in module] == [layer is not module.act for layer in module]
    assert all(torch.equal(value, state[key]) for key, value in module.state_dict().items())
    assert all(p.grad is None for p in module.parameters()) and not any(layer._forward_hooks for layer in module)
    np.testing.assert_equal(net.get_weights(), weights)
    assert not any("call" in set(vars(layer)) - before for layer, before in zip(net.layers, attributes, strict=True))
    assert {v.dtype for v in net.weights} == {net.compute_dtype} == {keras.config.floatx()} == {"float32"}


def test_a_saturated_softmax_hides_nothing():
    net = keras_net(keras)
    net.get_layer("head").bias.assign(np.array([400, 0, 0, 0, 0, 0, 0], np.float32))
    module = weightport.load(net).to_torch()
    module.head.bias.data[3] += 1
    before, after = weightport.verify(net, module).float32.outputs
    assert after.error == 0 and before.error > 1e-3 and "softmax" in before.source


def test_outputs_that_ignore_the_input_are_inconclusive():
    module = torch_net()
    module.first.weight.data.zero_()
    report = to_keras(module)
    assert (report.passed, report.cause, bool(report)) == (None, "flat", False)
    assert len(report.inputs) > 2


def test_another_input_scale_can_settle_it():
    module = torch_net()
    module.first.weight.data *= 1e-3
    report = to_keras(module)
    assert report.passed is True and "0..255" in report.inputs[-1]


def test_earlier_tensors_can_settle_it():
    module = torch_net()
    module.head.bias.data += 1e6
    report = to_keras(module)
    assert report.passed is True and "layers before it" in report.notes[0]


def test_inputs_outside_the_sources_domain_are_passed_over():
    given = keras.Input((5,))
    net = calibrate_keras(keras.Model(given, L.Dense(3)(keras.ops.log(given))), [np.ones((4, 5), np.float32) * 2])
    report = to_torch(net)
    assert report.passed is True and all("0.01..1" in text for text in report.inputs)


class IllConditioned(nn.Module):
    """The difference of two large sums that are almost equal."""

    def __init__(self):
        super().__init__()
        self.wide, self.narrow = nn.Conv2d(3, 64, 3), nn.Conv2d(64, 4, 3)
        self.wide.bias.data.fill_(3000)
        self.narrow.weight.data -= self.narrow.weight.data.mean((1, 2, 3), keepdim=True)

    def forward(self, x):
        return self.narrow(self.wide(x).flip(2))


def test_float64_tells_rounding_from_a_fault():
    torch.manual_seed(0)
    module = IllConditioned()
    net = weightport.load(module, input_shape=SHAPE).to_keras()
    report = weightport.verify(module, net)
    assert (report.passed, report.cause) == (True, "rounding"), report
    assert report.error > 1e-4 and report.float64.error < 1e-9
    bias = net.get_layer("narrow").bias
    bias.assign(bias + 1e-4)
    report = weightport.verify(module, net)
    assert (report.passed, report.cause, report.divergence.layer.source) == (False, "fault", "'narrow'")


class Autocast(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return self.module(x).float()


def test_lost_precision_is_not_taken_for_rounding_although_float64_agrees():
    net = keras_net(keras)
    report = weightport.verify(net, Autocast(weightport.load(net).to_torch()))
    assert (report.passed, report.cause) == (False, "precision") and report.float64.error < 1e-12


class Casts(nn.Conv2d):
    def forward(self, x):
        return super().forward(x.float()).to(torch.float32) / 3


def test_a_source_that_casts_to_float32_still_runs_in_float64():
    report = to_keras(calibrate_torch(nn.Sequential(Casts(3, 4, 3)), SHAPE), float64=True)
    assert report and report.float64.error < 1e-12


def test_an_overflow_that_both_models_have_and_recover_from_is_no_fault():
    given = keras.Input((5,))
    y = L.Activation("exponential")(L.Dense(8, bias_initializer=keras.initializers.Constant([200] + [0] * 7))(given))
    assert to_torch(keras.Model(given, L.Dense(3)(1 / (1 + y)))).passed is True


def test_an_integer_input_gets_integers():
    net = keras.Sequential([keras.Input((6, 6, 3), dtype="uint8"), L.Rescaling(0.5), L.Conv2D(2, 3)])
    report = to_torch(net, gradients=True)
    assert report and not report.training.inputs and len(report.training.gradients) == 2


def test_a_layer_that_keras_calls_once_for_each_step_is_not_taken_for_a_fault():
    net = keras.Sequential([keras.Input((2, 6, 6, 3)), L.TimeDistributed(L.Conv2D(2, 3)), L.Dense(2)])
    assert to_torch(net).passed is True


def test_float64_shows_a_difference_that_rounding_hides():
    module = torch_net()
    net = weightport.load(module, input_shape=SHAPE).to_keras()
    net.get_layer("norm").epsilon += 3e-6
    assert weightport.verify(module, net)
    assert weightport.verify(module, net, float64=True).divergence.layer.source == "'norm'"


def test_an_edit_of_a_weight_that_no_input_reaches_fails():
    module = torch_net()
    module.norm.bias.data[0] = -100
    net = weightport.load(module, input_shape=SHAPE).to_keras()
    kernel, bias = net.get_layer("second").get_weights()
    kernel[0, 0, 0, 0] *= 1.01
    net.get_layer("second").set_weights([kernel, bias])
    report = weightport.verify(module, net)
    assert (report.passed, report.cause) == (False, "weights") and "second" in report.explanation
    assert report.float64.agrees


def test_a_weight_that_was_rescaled_to_no_effect_passes_with_a_note():
    net = keras.Sequential([keras.Input((6, 6, 3)), L.Conv2D(4, 3, name="first"), L.Conv2D(2, 3)])
    module = weightport.load(net).to_torch()
    module.first.weight.data *= 2
    module.first.register_forward_pre_hook(lambda _, given: given[0] / 2)
    report = weightport.verify(net, module)
    assert report and "'first.weight'" in report.notes[0]


def test_keras_resize_keeps_the_float32_limit_and_says_so():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Upsample(17, mode="bilinear"), nn.Conv2d(4, 2, 3))
    report = to_keras(calibrate_torch(module, SHAPE), float64=True)
    assert report and "resize has float32" in report.notes[0]
    assert [layer.limit for layer in report.float64.layers] == [1e-6, 1e-4, 1e-4]


@pytest.mark.parametrize(
    ("edit", "found"),
    [
        (lambda module: setattr(module.inner.norm, "momentum", 0.8), "running_"),  # Keras' number, taken as it is
        (lambda module: module.second.weight.requires_grad_(False), "frozen in the converted model only"),
        (lambda module: module.pool.register_full_backward_hook(lambda _, grads, __: (grads[0] * 1.001,)), "error"),
    ],
)
def test_gradients_catch_what_inference_cannot(edit, found):
    net = keras_net(keras)
    module = weightport.load(net).to_torch()
    edit(module)
    report = weightport.verify(net, module, gradients=True)
    assert (report.passed, report.cause) == (False, "gradients") and found in report.explanation
    assert report.float32.agrees


def test_frozen_layers_stay_frozen():
    net = keras_net(keras)
    net.get_layer("inner").trainable = False
    report = to_torch(net, gradients=True)
    assert report and len(report.training.gradients) == 6


def test_a_frozen_batch_norm_keeps_its_statistics_and_one_that_thawed_is_caught():
    net = keras_net(keras)
    net.get_layer("inner").get_layer("norm").trainable = False
    module = weightport.load(net).to_torch()
    assert weightport.verify(net, module, gradients=True)
    module.inner.norm.__class__ = nn.BatchNorm2d
    assert weightport.verify(net, module, gradients=True).cause == "gradients"


def test_frozen_parameters_stay_frozen_in_keras():
    module = torch_net()
    module.first.requires_grad_(False)
    report = to_keras(module, gradients=True)
    assert report and len(report.training.gradients) == 6


def test_a_weight_that_trains_only_in_the_source_is_named():
    module = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 4, 3)))
    report = to_keras(module, gradients=True)
    assert report.cause == "gradients" and report.float32.agrees
    assert any("original" in found.source and "trains in" in found.remark for found in report.training.gradients)


def test_a_shared_layer_and_several_inputs_and_outputs():
    a, b, shared = keras.Input((6, 6, 3)), keras.Input((6, 6, 3)), L.Conv2D(3, 3, padding="same", name="shared")
    norm = L.BatchNormalization()
    shallow, deep = norm(shared(a)), norm(shared(L.Conv2D(3, 1)(L.ReLU()(shared(b)))))
    report = to_torch(calibrate_keras(keras.Model([a, b], [L.Subtract()([shallow, deep]), deep])))
    assert report and sum(layer.source == "'shared'" for layer in report.float32.layers) == 3


def test_a_free_size_is_tried_at_two_sizes():
    assert [text.rpartition(" ")[2] for text in to_torch(keras_net(keras, None)).inputs] == ["2×64×64×3", "3×71×71×3"]


def test_mixed_precision_is_compared_in_float32():
    keras.config.set_dtype_policy("mixed_float16")
    try:
        net = keras.Sequential([keras.Input((6, 6, 3)), L.Conv2D(4, 3), L.BatchNormalization(), L.Conv2D(2, 3)])
    finally:
        keras.config.set_dtype_policy("float32")
    report = to_torch(net)
    assert report and report.error < 1e-5 and "mixed_float16" in str(report)


def test_own_inputs_are_in_the_sources_layout():
    module = torch_net()
    assert to_keras(module, inputs=torch.randn(4, *SHAPE)).inputs == ("your inputs, 4×12×12×3",)
    with pytest.raises(weightport.WeightportError, match=r"source's layout, \[None, 3, 12, 12\]"):
        to_keras(module, inputs=np.zeros((4, 12, 12, 3)))


def test_one_sample_is_enough():
    assert to_keras(torch_net(), inputs=torch.randn(1, *SHAPE)).passed is True


@pytest.mark.parametrize("source", ["keras", "torch"])
def test_rescaling_and_doubling_leave_no_rounding_to_tip_a_relu_in_training(source):
    if source == "keras":
        layers = [L.Rescaling(1 / 127.5, -1), L.Conv2D(4, 3), L.UpSampling2D(interpolation="bilinear"), L.ReLU()]
        report = to_torch(keras.Sequential([keras.Input((6, 6, 3)), *layers]), gradients=True)
    else:
        settings = {"transform_input": True, "input_size": 32, "classes": 4, "aux": False}
        model = weightport.load("googlenet", weights="random", settings=settings)
        report = weightport.verify(model, model.to_keras(), float64=True)
    differences = report.training.differences if report.training else report.float64.differences
    assert report and max(found.error for found in differences) < 1e-12


class Ending(nn.Module):
    def __init__(self, end):
        super().__init__()
        self.net, self.end = torch_net(), end

    def forward(self, x):
        return self.end(self.net(x))


def test_another_course_for_a_single_sample_fails():
    report = to_keras(Ending(lambda y: y * 2 if y.shape[0] == 1 else y))
    assert report.passed is False and report.cause == "fault"
    assert any("single sample" in batch for batch in report.inputs)


@pytest.mark.parametrize("end", [lambda y: y.squeeze(), lambda y: y.squeeze().softmax(1)])
def test_a_squeeze_that_takes_the_batch_axis_of_a_single_sample_passes(end):
    assert to_keras(Ending(end))


def test_an_option_that_verify_lacks_is_named():
    with pytest.raises(weightport.WeightportError, match="no option 'tolerance'"):
        weightport.verify(torch_net(), torch_net(), tolerance=1)
