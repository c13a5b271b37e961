import json
import threading

import pytest

from weightport.checkpoints import imagenet_labels, resolve
from weightport.errors import WeightportError
from weightport.ir.model import Preprocessing

STATED = {"input_size": [3, 160, 160], "crop_pct": 0.95, "interpolation": "bicubic", "mean": [0.5] * 3, "std": [1] * 3}
CONFIG = {"architecture": "resnet18", "num_classes": 1000, "pretrained_cfg": STATED}


def upload(server, config=CONFIG, weights="model.safetensors"):
    files = {
        weights: b"tensors",
        "config.json": config if isinstance(config, bytes | None) else json.dumps(config).encode(),
        "README.md": b"---\ntags:\n- timm\nlicense: cc-by-nc-4.0\n---\nlicense: not this one\n",
    }
    server.files.update({f"/me/net/resolve/main/{name}": content for name, content in files.items()})


def test_preprocessing_labels_and_licence_travel_with_the_weights(server):
    upload(server)
    found = resolve("hf:me/net", "resnet18")
    assert found.path.read_bytes() == b"tensors"
    assert found.preprocessing == Preprocessing((160, 160), 168, "bicubic", "RGB", 255.0, (0.5,) * 3, (1.0,) * 3)
    assert (found.labels, found.licence, found.transform_input) == (imagenet_labels(), "cc-by-nc-4.0", False)


def test_a_repositorys_own_labels(server):
    upload(server, CONFIG | {"num_classes": 2, "label_names": ["ant", "bee"]})
    assert resolve("hf:me/net", "resnet18").labels == ("ant", "bee")


def test_a_repository_that_timm_did_not_write_tells_nothing(server):
    upload(server, config=None, weights="pytorch_model.bin")
    found = resolve("hf:me/net", "resnet18")
    assert (found.path.name, found.preprocessing, found.transform_input) == ("pytorch_model.bin", None, None)


def test_the_cache_serves_when_the_hub_does_not(server):
    upload(server)
    found = resolve("hf:me/net", "resnet18")
    server.files.update(dict.fromkeys(server.files, lambda handler: handler.send_error(503)))
    assert resolve("hf:me/net", "resnet18") == found


def test_a_hub_that_fails_is_asked_once(server):
    upload(server)
    server.files.update(dict.fromkeys(server.files, lambda handler: handler.send_error(503)))
    with pytest.raises(WeightportError, match=r"me/net.*503.*--weights FILE"):
        resolve("hf:me/net", "resnet18")
    assert len(server.requests) == 1


def test_a_hub_that_never_answers_gets_the_time_that_its_client_is_set_to(server, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 0.2)
    over = threading.Event()
    server.files["/me/net/resolve/main/config.json"] = lambda handler: over.wait(60)
    with pytest.raises(WeightportError, match=r"no answer in 0\.2 seconds|timed out"):
        resolve("hf:me/net")
    over.set()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (CONFIG | {"architecture": "resnetblur18"}, "is for 'resnetblur18'"),
        (CONFIG | {"model_args": {"act_layer": "silu"}}, "act_layer"),
        (b"{", "damaged"),
        (CONFIG | {"pretrained_cfg": {}}, "input_size"),
        (CONFIG | {"pretrained_cfg": STATED | {"crop_mode": "border"}}, "central square"),
        (CONFIG | {"pretrained_cfg": STATED | {"interpolation": "print('hello')"}}, "interpolation"),
        (CONFIG | {"pretrained_cfg": STATED | {"mean": ["a"]}}, "mean"),
    ],
)
def test_a_configuration_that_cannot_be_followed_is_refused(server, config, message):
    upload(server, config)
    with pytest.raises(WeightportError, match=message):
        resolve("hf:me/net", "resnet18")


def test_a_repository_without_weights(server):
    upload(server, weights="model.onnx")
    with pytest.raises(WeightportError, match="has neither"):
        resolve("hf:me/net")


@pytest.mark.parametrize("name", ["", "net", "a/b/c", "../net", "me/n t", "me/a--b"])
def test_a_malformed_name_is_refused_before_any_request(server, name):
    with pytest.raises(WeightportError, match="hf:OWNER/NAME"):
        resolve(f"hf:{name}")
    assert server.requests == []
