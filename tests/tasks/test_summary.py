import json
import subprocess
import sys

import pytest

from weightport import ir
from weightport.ir import conv2d, ops
from weightport.ir.tensor import apply, collect
from weightport.specs import NETWORKS
from weightport.tasks.summary import summarise, table


def summary_of(shape, *kernels):
    x = ir.input(shape)
    for kernel in kernels:
        x = x | conv2d(kernel, padding="valid", bias=False)
    return summarise(ir.network(x))


def test_a_factorised_7x7_has_the_same_output_shape():
    whole = summary_of([28, 28, 1], [7, 7, 1, 1])
    factorised = summary_of([28, 28, 1], [7, 1, 1, 1], [1, 7, 1, 1])
    assert whole["nodes"][-1]["shape"] == factorised["nodes"][-1]["shape"] == [None, 22, 22, 1]
    assert factorised["nodes"][1]["shape"] == [None, 22, 28, 1]
    assert (whole["multiply_adds"], factorised["multiply_adds"]) == (49 * 22 * 22, 7 * 22 * 28 + 7 * 22 * 22)


@pytest.mark.parametrize(
    ("window", "factors", "percent"),
    [
        ((5, 5), [(3, 3)] * 2, 28.0),
        ((7, 7), [(3, 3)] * 3, 44.9),
        ((3, 3), [(3, 1), (1, 3)], 33.3),
        ((7, 7), [(7, 1), (1, 7)], 71.4),
    ],
)
def test_weights_saved_by_factorising(window, factors, percent):
    whole = summary_of([17, 17, 8], [*window, 8, 8])["parameters"]
    factorised = summary_of([17, 17, 8], *([*factor, 8, 8] for factor in factors))["parameters"]
    assert round(100 * (1 - factorised / whole), 1) == percent


def test_weights_saved_by_a_bottleneck():
    assert summary_of([17, 17, 768], [1, 1, 768, 192], [3, 3, 192, 320])["parameters"] == 700_416
    assert summary_of([17, 17, 768], [3, 3, 768, 320])["parameters"] == 2_211_840


def test_squeezenet_is_fifty_times_smaller_than_alexnet(cli):
    alexnet, squeezenet = (json.loads(cli("summary", name, "--json").stdout) for name in ("alexnet", "squeezenet1_1"))
    assert 49 < alexnet["parameters"] / squeezenet["parameters"] < 51


@pytest.mark.parametrize("name", ["alexnet", "inception_v3", "resnet50", "densenet121", "squeezenet1_0", "vgg16"])
def test_multiply_adds_are_those_that_torchvision_publishes(name):
    import torchvision

    published = torchvision.models.get_model_weights(name).DEFAULT.meta["_ops"]
    assert round(summarise(NETWORKS[name].versions["torch"].build())["multiply_adds"] / 1e9, 3) == published


def test_multiply_adds_of_other_products():
    x = ir.input([5, 6, 4])
    grouped = x | conv2d([3, 3, 2, 8], groups=2)
    spread = ir.node(ops.ConvTranspose((2, 2, 4, 3), (2, 2), ((0, 0), (0, 0)), (1, 1), 1, True), x)
    mixed = ir.node(ops.Einsum("bhwc,cd->bhwd"), x, ir.parameter([4, 7]))
    counts = [node["multiply_adds"] for node in summarise(ir.network([grouped, spread, mixed]))["nodes"]]
    assert counts == [0, 30 * 9 * 2 * 8, 30 * 4 * 4 * 3, 0, 30 * 4 * 7]


def test_shared_weights_count_once_and_their_work_twice():
    dense = ops.Dense((4, 4), False)
    summary = summarise(collect("net", [apply(dense, apply(dense, ir.input([4]), tie=1), tie=1)]).graph)
    assert [node["parameters"] for node in summary["nodes"]] == [0, 16, 0]
    assert (summary["parameters"], summary["multiply_adds"]) == (16, 32)


def test_a_free_size_has_no_count():
    graph = ir.network(ir.input([None, None, 3]) | conv2d([3, 3, 3, 4], name="a\x1b[2J\nb"))
    assert summarise(graph)["multiply_adds"] is None
    assert "--input-shape" in table(graph)
    assert r"a\x1b[2J\nb" in table(graph)


def test_the_command_counts_as_keras_does(cli):
    summary = json.loads(cli("summary", "inception_v3", "--from", "keras", "--json").stdout)
    assert summary["parameters"] + summary["statistics"] == 23_851_784
    assert summary["parameters"] == sum(node["parameters"] for node in summary["nodes"])
    assert sum(node["op"] == "conv" for node in summary["nodes"]) == 94
    text = cli("summary", "inception_v3", "--from", "keras").stdout
    assert "conv [1, 7, 128, 128] same" in text
    assert "23,851,784" in text.splitlines()[-1]


def test_the_command_imports_no_framework():
    script = (
        "import sys; from weightport.cli import main; "
        "main(['summary', 'resnet50', '--from', 'torch'], standalone_mode=False); "
        "sys.exit(str({'torch', 'keras', 'tensorflow', 'huggingface_hub'} & sys.modules.keys() or '') or 0)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "25,557,032 parameters" in result.stdout
