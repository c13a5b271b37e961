import hashlib
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from weightport import progress
from weightport.checkpoints import download, resolve
from weightport.checkpoints.published import Mirror
from weightport.errors import WeightportError

CONTENT = bytes(range(256)) * 12_000
MIRROR = Mirror("someone/copy", hashlib.sha256(b"the same tensors").hexdigest())
MIRRORED = "/someone/copy/resolve/main/model.safetensors"


def cached(checkpoint):
    return sorted(path.name for path in checkpoint.path.parent.iterdir())


def half(handler):
    handler.send_response(200)
    handler.send_header("Content-Length", len(CONTENT))
    handler.end_headers()
    handler.wfile.write(CONTENT[: len(CONTENT) // 2])


@pytest.mark.parametrize(
    ("framework", "place"),
    [
        ("keras", "keras/models/vgg19_weights_tf_dim_ordering_tf_kernels.h5"),
        ("torch", "torch/hub/checkpoints/vgg19-dcbb9e9d.pth"),
    ],
)
def test_a_file_is_downloaded_once_into_the_frameworks_cache(server, tmp_path, capsys, framework, place):
    checkpoint = server.publish(framework, "vgg19", CONTENT)
    with progress.shown():
        first, second = resolve(checkpoint), resolve(checkpoint)
    assert first.path == second.path == tmp_path / place
    assert first.path.read_bytes() == CONTENT
    assert len(server.requests) == capsys.readouterr().err.count("Downloading") == 1
    assert cached(checkpoint) == [first.path.name]


@pytest.mark.parametrize(
    ("answer", "reason"), [(None, "404"), (b"<html>Sign in</html>", "published MD5 hash"), (half, "IncompleteRead")]
)
def test_a_failed_download_leaves_nothing_and_says_what_works(server, answer, reason):
    checkpoint = server.publish("keras", "vgg19", CONTENT)
    server.files[f"/{checkpoint.path.name}"] = answer
    with pytest.raises(WeightportError) as caught:
        resolve(checkpoint)
    for part in (reason, checkpoint.url, str(checkpoint.path), "--weights FILE", "--weights random"):
        assert part in str(caught.value)
    assert cached(checkpoint) == []


def test_an_address_that_refuses_or_never_answers(server, monkeypatch):
    with socket.socket() as mute:
        mute.bind(("127.0.0.1", 0))
        checkpoint = server.publish("keras", "vgg19", CONTENT, url=f"http://127.0.0.1:{mute.getsockname()[1]}/x.h5")
        with pytest.raises(WeightportError, match=r"x\.h5: Connection refused\.\n"):
            resolve(checkpoint)
        mute.listen()
        monkeypatch.setattr(download, "_ANSWER_SECONDS", 0.5)
        with pytest.raises(WeightportError, match=r"no answer in 0\.5 seconds"):
            resolve(checkpoint)
    assert cached(checkpoint) == []


def test_the_command_offers_what_works_when_mirror_and_publisher_are_out_of_reach(server, cli, tmp_path):
    server.files["/timm/resnet18.tv_in1k/resolve/main/model.safetensors"] = lambda handler: handler.send_error(503)
    command = ("convert", "resnet18", "--to", "torch", "--no-verify", "-o")
    failed = cli(*command, tmp_path / "out")
    assert (failed.exit_code, (tmp_path / "out").exists()) == (2, False)
    for part in (f"{server.url}/resnet18-f37072fd.pth", "hf:timm/resnet18.tv_in1k", str(tmp_path / "torch" / "hub")):
        assert part in failed.stderr
    assert re.findall("`(.*?)`", failed.stderr) == ["--weights FILE", "--weights random"]
    assert cli(*command, tmp_path / "a", "--weights", "random").exit_code == 0
    assert cli(*command, tmp_path / "b", "--weights", tmp_path / "a" / "model.safetensors").exit_code == 0


def test_an_interrupt_leaves_nothing(server, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    checkpoint = server.publish("keras", "vgg19", CONTENT)
    monkeypatch.setattr(progress, "step", interrupt)
    with pytest.raises(KeyboardInterrupt):
        resolve(checkpoint)
    assert cached(checkpoint) == []


def test_a_cache_that_cannot_be_written(server, tmp_path):
    (tmp_path / "keras").write_text("a file where the folder should be")
    with pytest.raises(WeightportError, match="Not a directory"):
        resolve(server.publish("keras", "vgg19", CONTENT))


def test_other_weights_in_the_cache_are_never_used(server):
    checkpoint = server.publish("torch", "vgg19", CONTENT)
    checkpoint.path.parent.mkdir(parents=True)
    checkpoint.path.write_bytes(b"other weights")
    with pytest.raises(WeightportError, match="cache was not used"):
        resolve(replace(checkpoint, url=f"{server.url}/gone/{checkpoint.path.name}"))
    assert checkpoint.path.read_bytes() == b"other weights"
    assert resolve(checkpoint).path.read_bytes() == CONTENT


def test_two_runs_at_once_share_the_cache(server):
    checkpoint, both, seen = server.publish("keras", "vgg19", CONTENT), threading.Barrier(2, timeout=60), []

    def in_step(handler):
        half(handler)
        both.wait()
        seen.append(checkpoint.path.exists())
        both.wait()
        handler.wfile.write(CONTENT[len(CONTENT) // 2 :])

    server.files[f"/{checkpoint.path.name}"] = in_step
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: resolve(checkpoint).path.read_bytes(), range(2))) == [CONTENT] * 2
    assert seen == [False, False]
    assert cached(checkpoint) == [checkpoint.path.name]


def test_a_mirror_is_preferred_and_then_needs_no_network(server):
    checkpoint = server.publish("torch", "vgg19", CONTENT, mirror=MIRROR)
    server.files[MIRRORED] = b"the same tensors"
    found = resolve(checkpoint)
    assert found.path.read_bytes() == b"the same tensors"
    assert found.hashes == {str(found.path): MIRROR.sha256}
    assert {path for _, path in server.requests} == {MIRRORED}
    server.requests.clear()
    assert resolve(checkpoint) == found
    assert server.requests == []


@pytest.mark.parametrize("content", [None, b"other tensors"])
def test_a_mirror_that_is_gone_or_has_changed_is_passed_over(server, content):
    checkpoint = server.publish("torch", "vgg19", CONTENT, mirror=MIRROR)
    server.files[MIRRORED] = content
    assert resolve(checkpoint).path.read_bytes() == CONTENT


def test_a_users_copy_of_the_published_file_is_recognised(server, tmp_path):
    checkpoint = server.publish("torch", "googlenet", CONTENT)
    (copy := tmp_path / checkpoint.path.name).write_bytes(CONTENT)
    assert resolve(str(copy), "googlenet").transform_input is True
    copy.write_bytes(b"fine-tuned")
    assert resolve(str(copy), "googlenet").transform_input is None
