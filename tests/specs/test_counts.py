"""The sizes that the papers and the frameworks give for each network."""

import pytest

from weightport.ir import from_json, to_json
from weightport.specs import NETWORKS

# Keras counts a batch norm's statistics among the weights, and torchvision does not.
KERAS = {
    "inception_v3": 23_851_784,
    "vgg16": 138_357_544,
    "vgg19": 143_667_240,
    "resnet50": 25_636_712,
    "resnet101": 44_707_176,
    "resnet152": 60_419_944,
    "densenet121": 8_062_504,
    "densenet169": 14_307_880,
    "densenet201": 20_242_984,
    "lenet": 1_199_882,
    "lenet5": 61_706,
    "alexnet_2012": 60_965_224,
    "alexnet_flowers": 21_883_153,
    "vgg_flowers": 33_672_785,
    "inception_v1": 6_998_552,
    "capsnet": 6_804_224,
}
TORCH = {
    "inception_v3": 23_834_568,
    "vgg16": 138_357_544,
    "vgg19": 143_667_240,
    "vgg16_bn": 138_365_992,
    "vgg19_bn": 143_678_248,
    "resnet18": 11_689_512,
    "resnet34": 21_797_672,
    "resnet50": 25_557_032,
    "resnet101": 44_549_160,
    "resnet152": 60_192_808,
    "densenet121": 7_978_856,
    "densenet161": 28_681_000,
    "densenet169": 14_149_480,
    "densenet201": 20_013_928,
    "squeezenet1_0": 1_248_424,
    "squeezenet1_1": 1_235_496,
    "googlenet": 6_624_904,
    "alexnet": 61_100_840,
}


def build(name, framework="keras", **settings):
    return NETWORKS[name].versions[framework].build(**settings)


def shapes(graph, op):
    return [node.shape[1:] for node in graph.nodes if node.op.name == op]


@pytest.mark.parametrize(("name", "count"), KERAS.items())
def test_keras_count(name, count):
    graph = build(name)
    assert graph.parameters + graph.statistics == count


@pytest.mark.parametrize(("name", "count"), TORCH.items())
def test_torchvision_count(name, count):
    assert build(name, "torch").parameters == count


def test_counts_under_settings():
    assert build("inception_v3", "torch", aux=True).parameters == 27_161_264
    assert build("googlenet", "torch", aux=True).parameters == 13_004_888
    resnet = build("resnet34", classes=10)
    assert resnet.parameters + resnet.statistics == 21_306_826
    assert round(build("inception_v2").parameters, -5) == 11_300_000
    assert round(build("alexnet", "torch").parameters / build("squeezenet1_0", "torch").parameters, -1) == 50


def test_sizes_inside_the_networks():
    assert len(shapes(build("inception_v3"), "conv")) == 94
    assert len(build("inception_v3").nodes) == 313 + 1  # Keras has the softmax inside its last layer
    assert shapes(build("lenet_pen"), "avg_pool")[-1] == (1, 1, 84)
    assert build("lenet_pen").nodes[-1].shape == (None, 95)
    kernels = [node.op.kernel[:3] for node in build("alexnet_2012").nodes if node.op.name == "conv"]
    assert kernels[1:] == [(5, 5, 48), (3, 3, 256), (3, 3, 192), (3, 3, 192)]
    assert [shape[0] for shape in shapes(build("vgg_flowers"), "max_pool")] == [110, 53, 23, 8, 1]
    assert shapes(build("inception_v1", aux=True), "avg_pool")[0] == (4, 4, 512)
    assert shapes(build("inception_v2"), "concatenate")[-1] == (7, 7, 1024)
    assert shapes(build("capsnet"), "reshape") == [(1152, 8)]


@pytest.mark.parametrize("name", NETWORKS)
def test_the_json_form_round_trips(name):
    for version in NETWORKS[name].versions.values():
        assert from_json(to_json(graph := version.build())) == graph
