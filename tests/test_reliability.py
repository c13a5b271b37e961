"""Whole conversions under signals, scarce resources, hostile names and great depth."""

import cProfile
import json
import os
import pstats
import resource
import signal
import subprocess
import sys
import time
import tracemalloc
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest

import weightport
from tests.serving import serving
from tests.tiny import contents, weighted
from weightport import limits
from weightport.backends.emitted import Emitted
from weightport.ir import activation, add, conv2d, input, linear, network, sequence
from weightport.manifest import read_manifest
from weightport.sources import callables
from weightport.verification.page import render

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and sets resource limits")


def descendants(pid):
    return [int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()]


def alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def eventually(condition):
    for _ in range(2400):
        if condition():
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_leaves_the_earlier_output_and_no_workers(cli, tiny_files, tmp_path, number, status):
    arguments = ["convert", str(tiny_files["keras"]), "--to", "torch", "-o", str(tmp_path / "out"), "--force"]
    assert cli(*arguments, "--no-verify").exit_code == 0
    before = contents(tmp_path / "out")
    with subprocess.Popen(
        [sys.executable, "-m", "weightport", *arguments],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    ) as process:
        assert eventually(lambda: list(tmp_path.glob(".*/new/model.safetensors")))
        workers = descendants(process.pid)
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert (process.returncode, len(workers)) == (status, 2)
    assert eventually(lambda: not any(map(alive, workers)))
    assert contents(tmp_path / "out") == before
    if number == signal.SIGKILL:
        assert cli(*arguments, "--no-verify").exit_code == 0
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize("disguise", [SystemError, weightport.WeightportError])
def test_an_interrupt_that_native_code_turns_into_an_error_is_still_one(
    cli, tiny_files, tmp_path, monkeypatch, disguise
):
    def write(*arguments):
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            raise disguise("a callback failed") from None

    monkeypatch.setattr(Emitted, "write", write)
    result = cli("convert", tiny_files["keras"], "--to", "torch", "-o", tmp_path / "out", "--no-verify")
    assert (result.exit_code, "callback" in result.output, os.listdir(tmp_path)) == (143, False, [])


def capped(**caps):
    """Options for `run` that put resource limits on the command."""

    def apply():
        for name, value in caps.items():
            resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (value, value))

    return {"preexec_fn": apply, "env": os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "OMP_NUM_THREADS": "1"}}


def chain(layers, width):
    x = input([width])
    for _ in range(layers):
        x = x | linear(width)
    return weighted(network(x))


@pytest.mark.parametrize("to", ["keras", "torch"])
@pytest.mark.parametrize("room", [100, 6_000, 300_000])
def test_a_disk_that_fills_up_is_one_clear_error(run, tmp_path, to, room):
    source = weightport.convert(chain(2, 256), "keras", tmp_path / "source", verify=False).folder / "model.keras"
    done = run("convert", source, "--to", to, "-o", tmp_path / "out", "--no-verify", **capped(FSIZE=room))
    assert (done.returncode, os.listdir(tmp_path)) == (2, ["source"]), done.stderr
    (error,) = [line for line in done.stderr.splitlines() if not line.endswith(" ...")]
    assert "Free some space" in error


def sequential(*layers):
    return {"class_name": "Sequential", "config": {"name": "big", "layers": list(layers)}}


def layer(kind, name="layer", **config):
    return {"class_name": kind, "config": {"name": name, "trainable": True, **config}}


def nested(depth):
    config = layer("ReLU")
    for _ in range(depth):
        config = sequential(config)
    return config


EXCESSES = {
    "layers": lambda: [layer("ReLU", f"r{i}") for i in range(limits.MAX_NODES + 1)],
    "nesting": lambda: [nested(limits.MAX_NESTING + 1)],
    "tensor": lambda: [layer("Dense", units=10**12)],
    "weights": lambda: [layer("Dense", f"d{i}", units=60_000) for i in range(8)],
    "rank": lambda: [layer("Reshape", target_shape=[4] + [1] * limits.MAX_RANK)],
}


@pytest.mark.parametrize("excess", EXCESSES)
def test_a_model_past_a_limit_is_refused_within_a_memory_and_time_cap(run, tmp_path, excess):
    config = sequential(layer("InputLayer", "x", batch_shape=[None, 4]), *EXCESSES[excess]())
    (tmp_path / "big.json").write_text(json.dumps(config))
    arguments = ("--weights", "random", "--to", "torch", "-o", tmp_path / "out", "--no-verify")
    done = run("convert", tmp_path / "big.json", *arguments, **capped(AS=2**30, CPU=30))
    assert (done.returncode, os.listdir(tmp_path)) == (2, ["big.json"]), done.stderr
    assert "weightport's limit" in done.stderr


def deep(layers):
    x = input([4, 4, 2])
    for _ in range(layers // 4):
        x = add([x, x | conv2d([1, 1, 2, 2]) | activation("tanh")]) | activation("relu")
    return weighted(network(x))


def there_and_back(model, folder):
    first = weightport.convert(model, "keras", folder / "keras", verify=False)
    return weightport.convert(first.folder / "model.keras", "torch", folder / "torch", verify=False)


def test_ten_thousand_layers_convert_both_ways(tmp_path):
    done = there_and_back(deep(10_000), tmp_path)
    assert len(read_manifest(done).graph.nodes) == 10_001
    for to in ("keras", "torch"):
        compile((tmp_path / to / "model.py").read_text(), "model.py", "exec")


def test_a_model_deeper_than_pythons_recursion_limit_verifies(tmp_path):
    model = weighted(network(input([4]) | linear(4) | sequence(*[activation("relu")] * 1100, name="deep")))
    source = weightport.convert(model, "keras", tmp_path / "keras", verify=False).folder / "model.keras"
    assert weightport.convert(source, "torch", tmp_path / "torch").report.passed


def test_the_work_grows_linearly_with_depth(tmp_path):
    def calls(layers):
        with cProfile.Profile() as profile:
            there_and_back(deep(layers), tmp_path / str(layers))
        return pstats.Stats(profile).total_calls

    calls(4)  # imports
    assert calls(800) < 4.1 * calls(200)


def test_memory_holds_a_few_tensors_however_many_there_are(tmp_path):
    source = weightport.convert(chain(48, 512), "keras", tmp_path / "source", verify=False).folder / "model.keras"
    for to in ("keras", "torch"):
        tracemalloc.start()
        weightport.convert(source, to, tmp_path / to, verify=False)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < source.stat().st_size / 4


def test_a_corrupt_download_is_one_error_and_leaves_the_cache_clean(cli, tmp_path, monkeypatch):
    with serving(monkeypatch, tmp_path) as server:
        checkpoint = server.publish("keras", "vgg16", b"the published file")
        server.files[f"/{checkpoint.path.name}"] = b"another file"
        result = cli("convert", "vgg16", "--from", "keras", "--to", "torch", "-o", tmp_path / "out", "--no-verify")
    assert (result.exit_code, result.stderr.count("Error: "), contents(tmp_path)) == (2, 1, {})
    assert checkpoint.url in result.stderr and "--weights random" in result.stderr


MARKUP = "<script>alert(1)</script>"
NAMES = [
    "class", "forward", "1st", "a.b", "a_b", "A_B", "self", "x", "torch", "keras", "layers", "nn", "training", "None",
    "__class__", "_modules", "load", "build", "ﬁ", "fi", "層", " ", "{0}%s", "ends\\", "it's", MARKUP,
    '"""\nraise SystemExit("escaped")\n"""', "#\rraise SystemExit('escaped')", "\x1b[2J",
]  # fmt: skip


@pytest.mark.parametrize("to", ["keras", "torch"])
def test_hostile_names_stay_text(tmp_path, to):
    x = input([3], NAMES[-3])
    for name in NAMES:
        x = add([x, x | linear(3, name=name)], name=name)
    for name in NAMES:
        x = add([x, x | sequence(linear(3, name=name), activation("tanh"), name=name)])
    model = weighted(network(x, NAMES[-3]))
    done = weightport.convert(model, to, tmp_path / "out", verify=False)
    assert read_manifest(done).graph == model.graph
    loaded = callables.build(f"{done.folder / 'model.py'}:load", {})
    report = weightport.verify(model, loaded)
    assert report.passed and len(report.float32.layers) >= 2 * len(NAMES)
    assert MARKUP not in render(report)


def test_hostile_names_in_a_file_stay_text(cli, tmp_path):
    import keras

    names = [name for name in NAMES if "/" not in name] + ["<b onclick='alert(1)'>"]
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(3, kernel_initializer="orthogonal", name=name) for name in names]
    keras.Sequential([keras.Input((3,)), *layers], name=NAMES[-3]).save(tmp_path / "names.keras")
    results = [
        cli("convert", tmp_path / "names.keras", "--to", "torch", "-o", tmp_path / "out"),
        cli("summary", tmp_path / "names.keras"),
        cli("plot", tmp_path / "names.keras", "-o", tmp_path / "plot.svg"),
    ]
    assert [(result.exit_code, "\r" in result.output) for result in results] == [(0, False)] * 3
    assert "Verified" in results[0].stdout
    drawing = ElementTree.parse(tmp_path / "plot.svg").getroot()
    assert not [element for element in drawing.iter() if "onclick" in element.attrib]
    assert "<b onclick" in "".join(drawing.itertext())
