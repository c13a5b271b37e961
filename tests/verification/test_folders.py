import json
import shutil
import zipfile
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

import weightport
from tests.verification.nets import keras_net
from weightport.verification import verify_folder
from weightport.verification.inputs import PHOTOGRAPH
from weightport.verification.page import render

pytest.importorskip("torch")
keras = pytest.importorskip("keras")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "small.keras"
    keras_net(keras).save(path)
    return path


@pytest.fixture
def folder(saved, tmp_path):
    return weightport.convert(shutil.copy(saved, tmp_path), "torch", tmp_path / "out", verify=False).folder


def edit(folder, old, new):
    text = (folder / "model.py").read_text()
    assert old in text
    (folder / "model.py").write_text(text.replace(old, new))


def here(folder, **options):
    return verify_folder(folder, device=None, **options)


def test_the_command_with_every_option(folder, tmp_path, run):
    (tmp_path / "photos").mkdir()
    for turn in range(9):
        Image.open(PHOTOGRAPH).rotate(40 * turn).save(tmp_path / "photos" / f"{turn}.JPG")
    edit(folder, "def load(", "print('chatter')\n\n\ndef load(")
    options = ["--float64", "--gradients", "--images", "photos", "--report", "page.html", "--json"]
    done = run("verify", "out", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert all(line.endswith(" ...") for line in done.stderr.splitlines()), "only progress belongs on stderr"
    report = json.loads(done.stdout)
    assert report["passed"] is True and report["error"] < 1e-5 and report["float64"]["error"] < 1e-12
    assert report["agreement"] == {"images": 9, "top1": 1.0, "top5": 1.0}
    assert report["source"]["notes"] == ["opened by keras.models.load_model"]
    assert report["source"]["engine"]["device"] == report["converted"]["engine"]["device"] == "cpu"
    assert "Verified" in (tmp_path / "page.html").read_text()


def test_edited_source_fails_with_status_1_at_the_layer(folder, cli):
    edit(folder, "count_include_pad=False", "count_include_pad=True")
    done = cli("verify", folder)
    assert done.exit_code == 1
    assert "first at 'pool' in both models" in done.stdout and "at 'second'" in done.stdout


def test_edited_weights(folder):
    weights = load_file(folder / "model.safetensors")
    weights["inner.norm.running_mean"][2] += 0.01
    save_file(weights, folder / "model.safetensors")
    divergence = here(folder).divergence
    assert (divergence.layer.source, divergence.layer.converted) == ("'inner/norm'", "'inner.norm'")
    assert divergence.before.source == "'inner/depthwise'" and divergence.before.error < 1e-12


def test_an_edit_of_a_weight_that_float32_cannot_see_is_found(folder):
    weights = load_file(folder / "model.safetensors")
    weights["second.weight"].flat[0] += 4e-6 * np.abs(weights["second.weight"]).max()
    save_file(weights, folder / "model.safetensors")
    report = here(folder)
    assert report.float32.agrees and "'second.weight'" in report.notes[0]
    assert (report.passed, report.divergence.layer.source) == (False, "'second'")


def test_a_harmless_edit_passes_even_if_it_renames_a_layer(folder):
    edit(folder, "self.pool", "self.smooth")
    assert here(folder).passed is True


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [("def load(", "def load((", "SyntaxError"), ("def load(", "def lead(", "defines no 'load'")],
)
def test_a_model_that_does_not_load_fails(folder, old, new, reason):
    edit(folder, old, new)
    report = here(folder)
    assert (report.passed, report.cause) == (False, "crash") and reason in report.explanation
    assert reason in render(report).replace("&#x27;", "'")


def test_a_load_that_leaves_training_mode_on_fails(folder):
    edit(folder, "model.eval()", "model")
    report = here(folder)
    assert report.passed is False and "training mode" in report.explanation


def test_the_architecture_inside_a_keras_archive_is_checked_too(saved, tmp_path):
    folder = weightport.convert(saved, "keras", tmp_path / "out", verify=False).folder
    assert here(folder).archive < 1e-5
    with zipfile.ZipFile(folder / "model.keras") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["config.json"] = members["config.json"].replace(b'"tanh"', b'"softsign"')
    with zipfile.ZipFile(folder / "model.keras", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    report = here(folder)
    assert (report.passed, report.divergence.layer.source) == (False, "'second'")
    assert report.converted.origin.endswith("model.keras")


def test_a_model_that_breaks_halfway_still_shows_where_it_went_wrong(folder):
    edit(folder, "nn.AvgPool2d(3", "nn.AvgPool2d(2")
    report = here(folder)
    assert (report.cause, report.divergence.layer.source) == ("crash", "'pool'")
    assert "shape" in report.divergence.layer.remark


def test_a_changed_or_missing_source_is_noticed(folder, tmp_path):
    with (tmp_path / "small.keras").open("ab") as file:
        file.write(b"\0")
    with pytest.raises(weightport.WeightportError, match=r"small\.keras has changed"):
        here(folder)
    (tmp_path / "small.keras").unlink()
    with pytest.raises(weightport.WeightportError, match=r"small\.keras is gone"):
        here(folder)


def test_images_show_disagreement(folder):
    weights = load_file(folder / "model.safetensors")
    save_file(weights | {key: -weights[key] for key in ("head.weight", "head.bias")}, folder / "model.safetensors")
    report = here(folder, images=PHOTOGRAPH)
    assert report.passed is False and (report.agreement.top1, report.agreement.top5) == (0, 0)


def test_a_folder_without_images_is_refused(folder):
    with pytest.raises(weightport.WeightportError, match="holds no images"):
        here(folder, images=folder)


def test_an_optimised_folder(saved, tmp_path):
    folder = weightport.convert(saved, "torch", tmp_path / "out", optimize=True, verify=False).folder
    report = here(folder, float64=True)
    assert report and len(report.float32.layers) >= 3 and "folded" in report.notes[0]
    with pytest.raises(weightport.WeightportError, match="--optimize"):
        here(folder, gradients=True)


def test_rounding_that_float64_cannot_remove_is_neither_passed_nor_called_a_fault(tmp_path):
    """The difference of two large sums that are almost equal, by a kernel that is folded into float32."""
    L, kernel = keras.layers, np.random.default_rng(0).normal(size=(3, 3, 32, 4))
    large = L.Conv2D(32, 3, activation="relu", bias_initializer=keras.initializers.Constant(3000))
    net = keras.Sequential([keras.Input((8, 8, 3)), large, L.Conv2D(4, 3, use_bias=False), L.BatchNormalization()])
    net.layers[1].set_weights([kernel - kernel.mean((0, 1, 2))])
    net.save(tmp_path / "net.keras")
    report = here(weightport.convert(tmp_path / "net.keras", "torch", tmp_path / "out", optimize=True, verify=False))
    assert (report.passed, report.cause) == (False, "undecided") and "folded" in report.explanation


def test_a_folder_for_an_existing_class_with_a_softmax_on_one_side(tmp_path):
    layers = [keras.Input((6, 6, 3)), keras.layers.Conv2D(4, 3), keras.layers.Flatten()]
    keras.Sequential([*layers, keras.layers.Dense(5, activation="softmax")]).save(tmp_path / "net.keras")
    (tmp_path / "mine.py").write_text(
        "from torch import nn\n"
        "def build():\n    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(64, 5))\n"
    )
    into = f"{tmp_path / 'mine.py'}:build"
    folder = weightport.convert(tmp_path / "net.keras", "torch", tmp_path / "out", into=into, verify=False).folder
    assert here(folder).passed is True
    weights = load_file(folder / "model.safetensors")
    save_file(weights | {"2.weight": np.roll(weights["2.weight"], 1, 1)}, folder / "model.safetensors")
    assert here(folder).divergence.layer.converted == "'2'"


def test_the_page_is_self_contained_and_names_stay_text(tmp_path):
    name = "\"><script>alert(1)<b x='"
    net = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, name=name)])
    module = weightport.load(net).to_torch()
    next(module.parameters()).data += 1
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(render(weightport.verify(net, module)))
    assert {"svg", "polyline"} <= {tag for tag, _ in tags} and not {"script", "b", "link"} & {tag for tag, _ in tags}
    assert not any(key in ("src", "href") for _, attributes in tags for key, _ in attributes)
    assert "Verification failed" in texts and any("first divergence" in t and "<script>" in t for t in texts)
