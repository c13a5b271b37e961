"""The zoo: every network by name, with the version of it that each framework has."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from weightport.ir import Graph
from weightport.ir.model import Framework

from . import alexnet, capsnet, densenet, googlenet, inception_v2, inception_v3, lenet, resnet, squeezenet, vgg

__all__ = ["NETWORKS", "Network", "Version"]


@dataclass(frozen=True)
class Version:
    """A network in one flavour. The keyword arguments that `build` leaves open are its settings.

    `stock` is the framework's own class for it, and `arguments` are what that needs beside the settings.
    `optional` are the layers that a file may hold although they were not asked for.
    """

    build: Callable[..., Graph]
    stock: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    optional: tuple[str, ...] = ()


@dataclass(frozen=True)
class Network:
    title: str
    versions: dict[Framework, Version]


def _keras(name: str, build: Callable[..., Graph], *bound: Any, **fixed: Any) -> dict[Framework, Version]:
    return {"keras": Version(partial(build, *bound, **fixed), f"keras.applications:{name}")}


def _torch(name: str, build: Callable[..., Graph], *bound: Any, aux: tuple[str, ...] = ()) -> dict[Framework, Version]:
    arguments = {"init_weights": False} if aux else {}  # those with auxiliary heads initialise slowly, and warn of it
    return {"torch": Version(partial(build, *bound), f"torchvision.models:{name}", arguments, aux)}


def _either(build: Callable[..., Graph]) -> dict[Framework, Version]:
    return dict.fromkeys(("keras", "torch"), Version(build))


def _vgg(depth: int) -> dict[Framework, Version]:
    return _keras(f"VGG{depth}", vgg.vgg, vgg.KERAS, depth) | _torch(f"vgg{depth}", vgg.vgg, vgg.TORCH, depth)


def _resnet(depth: int, in_keras: bool = True) -> dict[Framework, Version]:
    keras = _keras(f"ResNet{depth}", resnet.resnet, resnet.KERAS, depth) if in_keras else {}
    return keras | _torch(f"resnet{depth}", resnet.resnet, resnet.TORCH, depth)


def _densenet(depth: int, in_keras: bool = True) -> dict[Framework, Version]:
    keras = _keras(f"DenseNet{depth}", densenet.densenet, densenet.KERAS, depth) if in_keras else {}
    return keras | _torch(f"densenet{depth}", densenet.densenet, densenet.TORCH, depth)


_TEXTBOOK_RESNET: dict[Framework, Version] = {"keras": Version(partial(resnet.resnet, resnet.TEXTBOOK, 34))}

NETWORKS: dict[str, Network] = {
    "lenet": Network("A small digit classifier", _either(lenet.lenet)),
    "lenet5": Network("LeNet-5, with full connections", _either(lenet.lenet5)),
    "lenet_pen": Network("The pen-input recogniser, with RBF outputs", _either(lenet.lenet_pen)),
    "alexnet": Network("torchvision's AlexNet", _torch("alexnet", alexnet.alexnet)),
    "alexnet_2012": Network("AlexNet as published, with groups and LRN", _either(alexnet.alexnet_2012)),
    "alexnet_flowers": Network("AlexNet with batch norm, for 17 flowers", _either(alexnet.alexnet_flowers)),
    "vgg16": Network("VGG-16", _vgg(16)),
    "vgg19": Network("VGG-19", _vgg(19)),
    "vgg16_bn": Network("VGG-16 with batch norm", _torch("vgg16_bn", vgg.vgg, vgg.TORCH_BN, 16)),
    "vgg19_bn": Network("VGG-19 with batch norm", _torch("vgg19_bn", vgg.vgg, vgg.TORCH_BN, 19)),
    "vgg_flowers": Network("VGG-16 without padding, for 17 flowers", _either(vgg.vgg_flowers)),
    "googlenet": Network(
        "torchvision's GoogLeNet", _torch("googlenet", googlenet.googlenet, googlenet.TORCH, aux=("aux1", "aux2"))
    ),
    "inception_v1": Network(
        "GoogLeNet as published", _either(partial(googlenet.googlenet, googlenet.PAPER, transform_input=False))
    ),
    "inception_v2": Network("BN-Inception", _either(inception_v2.inception_v2)),
    "inception_v3": Network(
        "InceptionV3",
        _keras("InceptionV3", inception_v3.inception_v3, inception_v3.KERAS, aux=False, transform_input=False)
        | _torch("inception_v3", inception_v3.inception_v3, inception_v3.TORCH, aux=("AuxLogits",)),
    ),
    "resnet18": Network("ResNet-18", _resnet(18, in_keras=False)),
    "resnet34": Network("ResNet-34", _TEXTBOOK_RESNET | _resnet(34, in_keras=False)),
    "resnet50": Network("ResNet-50", _resnet(50)),
    "resnet101": Network("ResNet-101", _resnet(101)),
    "resnet152": Network("ResNet-152", _resnet(152)),
    "squeezenet1_0": Network("SqueezeNet 1.0", _torch("squeezenet1_0", squeezenet.squeezenet, "1_0")),
    "squeezenet1_1": Network("SqueezeNet 1.1", _torch("squeezenet1_1", squeezenet.squeezenet, "1_1")),
    "densenet121": Network("DenseNet-121", _densenet(121)),
    "densenet161": Network("DenseNet-161", _densenet(161, in_keras=False)),
    "densenet169": Network("DenseNet-169", _densenet(169)),
    "densenet201": Network("DenseNet-201", _densenet(201)),
    "capsnet": Network("A capsule network with routing by agreement", _either(capsnet.capsnet)),
}
