"""The table of checkpoints against what the frameworks themselves say. Nothing is downloaded."""

import pkgutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data

from weightport.backends.source.preprocess import preprocessor
from weightport.checkpoints import PUBLISHED, imagenet_ids, imagenet_labels
from weightport.specs import NETWORKS

CAT = Image.fromarray(data.chelsea())


@pytest.mark.parametrize("framework", PUBLISHED)
def test_every_stock_class_has_its_checkpoint(framework):
    versions = {name: network.versions.get(framework) for name, network in NETWORKS.items()}
    assert PUBLISHED[framework].keys() == {name for name, version in versions.items() if version and version.stock}


@pytest.mark.parametrize("tag", ["DEFAULT", "IMAGENET1K_V1"])
@pytest.mark.parametrize("name", PUBLISHED["torch"])
def test_torchvisions_weights(name, tag):
    import torch
    import torchvision

    ours, theirs = PUBLISHED["torch"][name], torchvision.models.get_model_weights(name)[tag]
    ours = ours if tag == "DEFAULT" else ours.earlier or ours
    assert ours.url == theirs.url
    assert ours.digest == torch.hub.HASH_REGEX.search(theirs.url)[1]
    assert ours.path.parent == Path(torch.hub.get_dir(), "checkpoints")
    assert list(imagenet_labels()) == theirs.meta["categories"]
    expected = theirs.transforms()(CAT).permute(1, 2, 0)
    np.testing.assert_allclose(preprocessor(ours.preprocessing)(CAT)[0], expected, atol=1e-5)


class Asked(Exception):
    pass


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "vgg16" else pytest.mark.sweep) for name in PUBLISHED["keras"]]
)
def test_the_files_that_keras_asks_for(name, monkeypatch):
    from keras.src.utils import file_utils

    def get_file(file, url, cache_subdir, file_hash):
        raise Asked(Path(file_utils.config.keras_home(), cache_subdir, file), url, file_hash)

    monkeypatch.setattr(file_utils, "get_file", get_file)
    stock, whole = pkgutil.resolve_name(NETWORKS[name].versions["keras"].stock), PUBLISHED["keras"][name]
    for ours in whole, whole.headless:
        with pytest.raises(Asked) as asked:
            stock(include_top=ours is whole)
        assert asked.value.args == (ours.path, ours.url, ours.digest)


@pytest.mark.parametrize("name", PUBLISHED["keras"])
def test_keras_preprocess_input(name):
    stock, ours = pkgutil.resolve_name(NETWORKS[name].versions["keras"].stock), PUBLISHED["keras"][name].preprocessing
    image = CAT.resize(ours.size)
    expected = sys.modules[stock.__module__].preprocess_input(np.array(image, dtype=np.float32))
    np.testing.assert_allclose(preprocessor(ours)(image)[0], expected, atol=1e-5)


def test_ids_go_with_their_labels():
    assert len(imagenet_ids()) == 1000
    assert list(imagenet_ids()) == sorted(imagenet_ids())
    assert imagenet_labels()[imagenet_ids().index("n02124075")] == "Egyptian cat"
