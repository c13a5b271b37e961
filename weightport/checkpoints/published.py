"""The ImageNet checkpoints that Keras and torchvision publish, as data."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from weightport.ir.model import Framework, Preprocessing

# The divisor, mean and deviation of each way to scale pixels. The last three have Keras' names.
SCALINGS: dict[str, tuple[float, tuple[float, ...], tuple[float, ...]]] = {
    "unit": (255.0, (0.0,), (1.0,)),
    "raw": (1.0, (0.0,), (1.0,)),
    "tf": (127.5, (1.0,), (1.0,)),
    "torch": (255.0, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "caffe": (1.0, (103.939, 116.779, 123.68), (1.0,)),
}


@dataclass(frozen=True)
class Mirror:
    """A repository on huggingface.co whose `model.safetensors` has the same tensors."""

    repository: str
    sha256: str


@dataclass(frozen=True)
class Checkpoint:
    """`digest` is the start of the file's hash. `transform_input` is None where the network has no such setting.

    `headless` is the same weights without the classifier. `earlier` is never fetched, but known if a user has it.
    """

    framework: Framework
    url: str
    algorithm: Literal["md5", "sha256"]
    digest: str
    licence: str
    preprocessing: Preprocessing
    mirror: Mirror | None = None
    headless: "Checkpoint | None" = None
    transform_input: bool | None = None
    earlier: "Checkpoint | None" = None

    @property
    def path(self) -> Path:
        """Where the framework itself keeps the file."""
        name = self.url.rpartition("/")[2]
        if self.framework == "keras":
            return Path(os.environ.get("KERAS_HOME", "~/.keras"), "models", name).expanduser().absolute()
        home = os.environ.get("TORCH_HOME") or Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch")
        return Path(home, "hub", "checkpoints", name).expanduser().absolute()


def scaled(preprocessing: Preprocessing, scaling: str) -> Preprocessing:
    """The same resizing, with one of `SCALINGS`."""
    divisor, mean, std = SCALINGS[scaling]
    return replace(preprocessing, channels="BGR" if scaling == "caffe" else "RGB", divisor=divisor, mean=mean, std=std)


def _preprocessing(size: int, short_side: int | None, scaling: str) -> Preprocessing:
    return scaled(Preprocessing((size, size), short_side, "bilinear", "RGB", 1.0, (0.0,), (1.0,)), scaling)


# The scaling, input size and licence of each folder of files.
_KERAS_FAMILIES = {
    "inception_v3": ("tf", 299, "Apache-2.0"),
    "vgg16": ("caffe", 224, "CC-BY-4.0"),
    "vgg19": ("caffe", 224, "CC-BY-4.0"),
    "resnet": ("caffe", 224, "MIT"),
    "densenet": ("torch", 224, "BSD-3-Clause"),
}


def _keras(path: str, md5: str, headless_md5: str) -> Checkpoint:
    scaling, size, licence = _KERAS_FAMILIES[path.partition("/")[0]]
    url = f"https://storage.googleapis.com/tensorflow/keras-applications/{path}_weights_tf_dim_ordering_tf_kernels"
    whole = Checkpoint("keras", f"{url}.h5", "md5", md5, licence, _preprocessing(size, None, scaling))
    return replace(whole, headless=replace(whole, url=f"{url}_notop.h5", digest=headless_md5))


def _torch(file: str, short_side: int = 256, size: int = 224, transform_input: bool | None = None) -> Checkpoint:
    url, preprocessing = f"https://download.pytorch.org/models/{file}.pth", _preprocessing(size, short_side, "torch")
    digest, mirror = file.rpartition("-")[2], _MIRRORS.get(file)
    return Checkpoint("torch", url, "sha256", digest, "BSD-3-Clause", preprocessing, mirror, None, transform_input)


def _retrained(file: str, earlier: str) -> Checkpoint:
    """torchvision's second set of weights for a network, which goes with a wider crop than its first."""
    return replace(_torch(file, 232), earlier=_torch(earlier))


_MIRRORS = {
    "densenet121-a639ec97": Mirror(
        "timm/densenet121.tv_in1k", "c894c6d9caa317a8ca1942986dee7a16a86c77734a4d691d2abe05389cfef358"
    ),
    "inception_v3_google-0cc3c7bd": Mirror(
        "timm/inception_v3.tv_in1k", "9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb"
    ),
    "resnet18-f37072fd": Mirror(
        "timm/resnet18.tv_in1k", "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81"
    ),
    "resnet34-b627a593": Mirror(
        "timm/resnet34.tv_in1k", "0bb82595a564991a9d424708b33f5d843f5aaed7f6c0886ff10849ff97022235"
    ),
    "vgg16-397923af": Mirror("timm/vgg16.tv_in1k", "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8"),
}

PUBLISHED: dict[Framework, dict[str, Checkpoint]] = {
    "keras": {
        "inception_v3": _keras(
            "inception_v3/inception_v3", "9a0d58056eeedaa3f26cb7ebd46da564", "bcbd6486424b2319ff4ef7d526e38f63"
        ),
        "vgg16": _keras("vgg16/vgg16", "64373286793e3c8b2b4e3219cbf3544b", "6d6bbae143d832006294945121d1f1fc"),
        "vgg19": _keras("vgg19/vgg19", "cbe5617147190e668d6c5d5026f83318", "253f8cb515780f3b799900260a226db6"),
        "resnet50": _keras("resnet/resnet50", "2cb95161c43110f7111970584f804107", "4d473c1dd8becc155b73f8504c6f6626"),
        "resnet101": _keras("resnet/resnet101", "f1aeb4b969a6efcfb50fad2f0c20cfc5", "88cf7a10940856eca736dc7b7e228a21"),
        "resnet152": _keras("resnet/resnet152", "100835be76be38e30d865e96f2aaae62", "ee4c566cf9a93f14d82f913c2dc6dd0c"),
        "densenet121": _keras(
            "densenet/densenet121", "9d60b8095a5708f2dcce2bca79d332c7", "30ee3e1110167f948a6b9946edeeb738"
        ),
        "densenet169": _keras(
            "densenet/densenet169", "d699b8f76981ab1b30698df4c175e90b", "b8c4d4c20dd625c148057b9ff1c1176b"
        ),
        "densenet201": _keras(
            "densenet/densenet201", "1ceb130c1ea1b78c3bf6114dbdfd8807", "c13680b51ded0fb44dff2d8f86ac8bb1"
        ),
    },
    "torch": {
        "alexnet": _torch("alexnet-owt-7be5be79"),
        "vgg16": _torch("vgg16-397923af"),
        "vgg19": _torch("vgg19-dcbb9e9d"),
        "vgg16_bn": _torch("vgg16_bn-6c64b313"),
        "vgg19_bn": _torch("vgg19_bn-c79401a0"),
        "googlenet": _torch("googlenet-1378be20", transform_input=True),
        "inception_v3": _torch("inception_v3_google-0cc3c7bd", 342, 299, transform_input=True),
        "resnet18": _torch("resnet18-f37072fd"),
        "resnet34": _torch("resnet34-b627a593"),
        "resnet50": _retrained("resnet50-11ad3fa6", "resnet50-0676ba61"),
        "resnet101": _retrained("resnet101-cd907fc2", "resnet101-63fe2227"),
        "resnet152": _retrained("resnet152-f82ba261", "resnet152-394f9c45"),
        "squeezenet1_0": _torch("squeezenet1_0-b66bff10"),
        "squeezenet1_1": _torch("squeezenet1_1-b8a52dc0"),
        "densenet121": _torch("densenet121-a639ec97"),
        "densenet161": _torch("densenet161-8d451a50"),
        "densenet169": _torch("densenet169-b2777c0a"),
        "densenet201": _torch("densenet201-c1103571"),
    },
}
