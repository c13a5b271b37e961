"""The verifier is itself put to the test: each known way to get a conversion silently wrong has to be caught.

A fault is injected by converting a wrong twin of the source, and verifying that against the source itself.
"""

import copy
from collections import OrderedDict
from dataclasses import replace

import numpy as np
import pytest

from tests.calibration import calibrate_keras, calibrate_torch
from weightport.backends import emitter
from weightport.sources import load_source
from weightport.verification import Verifier, verify_live
from weightport.verification.sides import located

torch = pytest.importorskip("torch")
keras = pytest.importorskip("keras")
nn, L = torch.nn, keras.layers

SIZE = 8  # the height, the width and the channels, so that a mix-up of axes keeps every shape


def as_convert_does(model, target, folder):
    emitted = emitter(target).emit(model)
    emitted.write(folder)
    with Verifier(None, target, None) as verifier:
        return verifier.check(model, emitted, folder)


def assert_caught(report, layer):
    assert (report.passed, report.cause) == (False, "fault"), report
    assert report.divergence.layer.source == repr(layer), report
    assert report.divergence.before is None or report.divergence.before.agrees


def listed(layers):
    return layers if isinstance(layers, list) else [layers]


def in_keras(layers):
    """The last of the layers is named "x"."""
    *helpers, last = (type(layer).from_config(layer.get_config()) for layer in listed(layers))
    last.name = "x"
    y = given = keras.Input((SIZE, SIZE, 3))
    for layer in (L.Conv2D(SIZE, 3, padding="same", name="stem"), *helpers, last):
        y = layer(y)
    if len(y.shape) == 4:
        y = L.GlobalMaxPooling2D(name="pool")(L.Conv2D(6, 1, name="neck")(y))
    return keras.Model(given, L.Dense(5, activation="softmax", name="head")(y))


def in_torch(layers, channels=SIZE):
    *helpers, last = copy.deepcopy(listed(layers))
    named = {"stem": nn.Conv2d(3, SIZE, 3, padding=1), "helpers": nn.Sequential(*helpers), "x": last}
    named |= {"neck": nn.Conv2d(channels, 6, 1), "pool": nn.AdaptiveMaxPool2d(1), "flat": nn.Flatten()}
    return nn.Sequential(OrderedDict(named, head=nn.Linear(6, 5))).eval()


def one_weight_off(kernel):
    kernel = kernel.copy()
    kernel.flat[np.abs(kernel).argmax()] *= 1.01
    return kernel


def as_tf32(kernel):
    return (kernel.view(np.uint32) & 0xFFFFE000).view(np.float32)


def strides_ignored(kernel):
    return kernel.ravel().reshape(SIZE, SIZE, 3, 3).transpose(2, 3, 1, 0)


def keras2_hard_sigmoid(x):
    return keras.ops.clip(0.2 * x + 0.5, 0, 1)


class Keras2HardSigmoid(L.Layer):
    def call(self, x):
        return keras2_hard_sigmoid(x)


CONV = L.Conv2D(SIZE, 3, padding="same")
TRANSPOSED = L.Conv2DTranspose(SIZE, 3, 2, "same")
STATISTICS = {"mean": list(range(SIZE)), "variance": list(range(1, SIZE + 1))}

# The source's layers, and either the layers that a careless converter takes for them or what it does to the kernel.
KERAS_FAULTS = {
    "conv kernel with rows and columns swapped": (CONV, lambda k: k.swapaxes(0, 1)),
    "conv kernel with inputs and outputs swapped": (CONV, lambda k: k.swapaxes(2, 3)),
    "Theano kernel not flipped": (CONV, lambda k: k[::-1, ::-1]),
    "strided kernel stored scrambled": (CONV, strides_ignored),
    "kernel cut to TF32": (CONV, as_tf32),
    "one weight off by 1%": (CONV, one_weight_off),
    "strided SAME padded evenly": (L.Conv2D(4, 3, 2, "same"), [L.ZeroPadding2D(1), L.Conv2D(4, 3, 2)]),
    "even kernel's odd pixel first": (L.Conv2D(4, 4, padding="same"), [L.ZeroPadding2D([(2, 1)] * 2), L.Conv2D(4, 4)]),
    "dilation dropped": (L.Conv2D(SIZE, 3, padding="same", dilation_rate=2), CONV),
    "average pool counts its padding": (
        L.AveragePooling2D(3, 1, "same"), [L.ZeroPadding2D(1), L.AveragePooling2D(3, 1)],
    ),
    "flatten order": ([L.Flatten(), L.Dense(4)], lambda k: k.reshape(64, SIZE, 4).swapaxes(0, 1).reshape(-1, 4)),
    "channels_first flatten": ([L.Flatten("channels_first"), L.Dense(4)], [L.Flatten(), L.Dense(4)]),
    "reshape in the other layout": (L.Reshape((16, 4, SIZE)), [L.Permute((3, 1, 2)), L.Reshape((16, 4, SIZE))]),
    "square dense kernel not transposed": ([L.GlobalMaxPooling2D(), L.Dense(SIZE)], lambda k: k.T),
    "softmax along the width": (L.Softmax(), L.Softmax(axis=2)),
    "layer norm along the width": (L.LayerNormalization(), L.LayerNormalization(axis=2)),
    "batch norm epsilon": (L.BatchNormalization(), L.BatchNormalization(epsilon=1e-5)),
    "layer norm epsilon": (L.LayerNormalization(), L.LayerNormalization(epsilon=1e-5)),
    "group norm epsilon": (L.GroupNormalization(4), L.GroupNormalization(4, epsilon=1e-5)),
    "running variance unbiased anew": (L.BatchNormalization(), lambda variance: variance * 256 / 255),
    "beta taken for gamma": (L.BatchNormalization(scale=False), L.BatchNormalization(center=False)),
    "depthwise multiplier order": (
        L.DepthwiseConv2D(3, depth_multiplier=2), lambda k: k.swapaxes(2, 3).reshape(3, 3, SIZE, 2),
    ),
    "separable conv strides too late": (
        L.SeparableConv2D(4, 3, 2, "same"), [L.SeparableConv2D(4, 3, 1, "same"), L.MaxPooling2D(1, 2)],
    ),
    "groups in the other order": (L.Conv2D(SIZE, 3, groups=2), lambda k: np.roll(k, SIZE // 2, -1)),
    "transposed kernel flipped": (TRANSPOSED, lambda k: k[::-1, ::-1]),
    "transposed kernel's inputs first": (TRANSPOSED, lambda k: k.swapaxes(2, 3)),
    "transposed conv cropped at the start": (TRANSPOSED, [L.Conv2DTranspose(SIZE, 3, 2), L.Cropping2D([(1, 0)] * 2)]),
    "hard sigmoid of Keras 2": (Keras2HardSigmoid(), L.Activation("hard_sigmoid")),
    "leaky ReLU's default slope": (L.LeakyReLU(), L.LeakyReLU(0.01)),
    "PReLU slopes in the other layout": (L.PReLU(), lambda alpha: alpha.transpose(2, 0, 1)),
    "ReLU's threshold dropped": (L.ReLU(threshold=0.1), L.ReLU()),
    "statistics along the width": (L.Normalization(axis=2, **STATISTICS), L.Normalization(**STATISTICS)),
    "offset folded past the padding": (
        [L.Rescaling(1, 0.5), CONV], [L.ZeroPadding2D(1), L.Rescaling(1, 0.5), L.Conv2D(SIZE, 3)],
    ),
}  # fmt: skip


class Skip(nn.Module):
    def __init__(self, inplace):
        super().__init__()
        self.inplace = inplace

    def forward(self, x):
        y = nn.functional.relu(x, self.inplace)
        return x + y


TORCH_FAULTS = {
    "strided conv's dilation dropped": (nn.Conv2d(SIZE, SIZE, 3, 2, 2, dilation=2), nn.Conv2d(SIZE, SIZE, 3, 2, 1)),
    "max pool padded with zeros": (nn.MaxPool2d(3, 2, 1), [nn.ZeroPad2d(1), nn.MaxPool2d(3, 2)]),
    "average pool ignores its padding": (nn.AvgPool2d(3, 1, 1), nn.AvgPool2d(3, 1, 1, count_include_pad=False)),
    "ceil_mode dropped": (nn.MaxPool2d(3, 2, ceil_mode=True), nn.MaxPool2d(3, 2)),
    "ceil_mode's overhang counted": (
        nn.AvgPool2d(3, 2, 1, ceil_mode=True), [nn.ZeroPad2d((1, 2, 1, 2)), nn.AvgPool2d(3, 2)],
    ),
    "adaptive pool as a plain one": (nn.AdaptiveAvgPool2d(3), nn.AvgPool2d(4, 2)),
    "nearest resize on the other grid": (nn.Upsample(11), nn.Upsample(11, mode="nearest-exact")),
    "bilinear corners": (nn.UpsamplingBilinear2d(11), nn.Upsample(11, mode="bilinear")),
    "bicubic taken for bilinear": (nn.Upsample(11, mode="bicubic"), nn.Upsample(11, mode="bilinear")),
    "LRN's alpha not divided": (nn.LocalResponseNorm(5, 5e-4), nn.LocalResponseNorm(5, 25e-4)),
    "GELU approximated": (nn.GELU(), nn.GELU("tanh")),
    "pixel shuffle in Keras' order": (nn.PixelShuffle(2), [nn.ChannelShuffle(4), nn.PixelShuffle(2)], 2),
    "channel shuffle inverted": (nn.ChannelShuffle(2), nn.ChannelShuffle(4)),
    "in-place op taken for a pure one": (Skip(inplace=True), Skip(inplace=False)),
}  # fmt: skip


@pytest.mark.parametrize("fault", KERAS_FAULTS)
def test_a_fault_in_a_keras_conversion_is_caught_at_its_layer(fault, tmp_path):
    right, wrong = KERAS_FAULTS[fault]
    rearranges = not isinstance(wrong, list | L.Layer)
    source, twin = calibrate_keras(in_keras(right)), in_keras(right if rearranges else wrong)
    twin.set_weights(source.get_weights())
    if rearranges:
        kernel = twin.get_layer("x").weights[-1 if "variance" in fault else 0]
        kernel.assign(np.array(wrong(kernel.numpy())))
    assert_caught(verified(replace(load_source(twin), live=source), "torch", tmp_path), "x")


@pytest.mark.parametrize("fault", TORCH_FAULTS)
def test_a_fault_in_a_torch_conversion_is_caught_at_its_layer(fault, tmp_path):
    right, wrong, *channels = TORCH_FAULTS[fault]
    source, twin = calibrate_torch(in_torch(right, *channels), (3, SIZE, SIZE)), in_torch(wrong, *channels)
    twin.load_state_dict(source.state_dict())
    model = replace(load_source(twin, input_shapes=[(3, SIZE, SIZE)]), live=source)
    assert_caught(verified(model, "keras", tmp_path), "x")


def verified(model, target, folder):
    """The verdict of a default `convert` or, if that lets the fault through, of a default `verify`."""
    report = as_convert_does(model, target, folder)
    return report if report.passed is False else verify_live(model, emitter(target).build(model))


@pytest.fixture(scope="module")
def resnet():
    """A ResNet-18, which has 20 convolutions on the way to its output."""
    module = pytest.importorskip("torchvision").models.resnet18(num_classes=10)
    return load_source(calibrate_torch(module, (3, 48, 48)).eval(), input_shapes=[(3, 48, 48)])


@pytest.fixture(scope="module", params=["keras", "torch"])
def deep(request, resnet):
    """The network in one framework, and the framework to convert it to."""
    if request.param == "keras":
        return resnet, "keras"
    return load_source(emitter("keras").build(resnet)), "torch"


def name_in(model, layer):
    """Keras has `layer1_0_conv1` for `layer1.0.conv1`."""
    return layer.replace(".", "_") if model.source.framework == "keras" else layer


def node_of(model, layer):
    return next(node for node in model.graph.nodes if node.origin and node.origin.layer == name_in(model, layer))


def with_op(model, layer, **changes):
    target = node_of(model, layer)
    nodes = tuple(
        replace(node, op=replace(node.op, **changes)) if node is target else node for node in model.graph.nodes
    )
    return replace(model, graph=replace(model.graph, nodes=nodes))


def with_kernel(model, layer, change):
    key = node_of(model, layer).key("kernel")
    weight = model.stored[key]
    return replace(model, stored={**model.stored, key: weight.then(change, weight.shape)})


def with_swapped_kernels(model, first, second):
    a, b = (node_of(model, layer).key("kernel") for layer in (first, second))
    return replace(model, stored={**model.stored, a: model.stored[b], b: model.stored[a]})


DEEP_FAULTS = {
    "layer1.0.conv2": lambda model, layer: with_kernel(model, layer, one_weight_off),
    "layer2.0.bn1": lambda model, layer: with_op(model, layer, epsilon=1e-3),
    "layer2.1.conv1": lambda model, layer: with_swapped_kernels(model, layer, "layer2.1.conv2"),
    "layer3.0.conv2": lambda model, layer: with_op(model, layer, padding=((2, 0), (0, 2))),
    "layer3.1.conv2": lambda model, layer: with_kernel(model, layer, lambda kernel: kernel * 1.01),
    "layer4.1.conv1": lambda model, layer: with_kernel(model, layer, one_weight_off),
}


@pytest.mark.parametrize("layer", DEEP_FAULTS)
def test_a_fault_deep_in_a_network_is_caught_at_its_layer(deep, layer, tmp_path):
    model, target = deep
    assert_caught(verified(DEEP_FAULTS[layer](model, layer), target, tmp_path), name_in(model, layer))


def test_the_deep_network_passes_without_a_fault(deep, tmp_path):
    assert verified(*deep, tmp_path).passed is True


INCEPTION_FAULTS = {
    "Mixed_5c.branch5x5_2.conv": lambda model, layer: with_kernel(model, layer, one_weight_off),
    "Mixed_6c.branch7x7_2.bn": lambda model, layer: with_op(model, layer, epsilon=1e-5),
    "Mixed_6d.branch1x1.conv": lambda model, layer: with_swapped_kernels(model, layer, "Mixed_6d.branch_pool.conv"),
    "Mixed_7c.branch3x3dbl_2.conv": lambda model, layer: with_kernel(model, layer, one_weight_off),
}


@pytest.mark.sweep
@pytest.mark.parametrize("layer", INCEPTION_FAULTS)
def test_a_fault_in_the_published_inception_v3_is_caught_at_its_layer(layer, tmp_path):
    model = located(load_source("inception_v3", "torch"), "keras")
    assert_caught(verified(INCEPTION_FAULTS[layer](model, layer), "keras", tmp_path), layer)


@pytest.mark.parametrize(("value", "layer"), [(np.nan, "x"), (np.inf, "neck")])
def test_a_nan_never_passes_even_if_both_models_have_it(value, layer, tmp_path):
    source = calibrate_keras(in_keras(CONV))
    source.get_layer("x").bias.assign(np.full(SIZE, value, np.float32))
    report = as_convert_does(load_source(source), "torch", tmp_path)
    assert_caught(report, layer)
    assert "NaN" in report.explanation
    assert report.to_json()["error"] is None
