"""What the emitted source looks like, and what it does besides computing the right values."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import safetensors.numpy
import torch

from tests.backends.emit.running import assert_same, in_keras, in_torch, samples, with_weights, written
from weightport import ir
from weightport.backends.keras import emit as keras_emit
from weightport.backends.torch import emit as torch_emit
from weightport.backends.torch.emit.weights import write_safetensors
from weightport.backends.torch.emit.writer import TAKEN
from weightport.errors import UnsupportedError
from weightport.ir import ops
from weightport.ir.model import Model
from weightport.ir.tensor import Frame, apply
from weightport.ir.weights import Weight
from weightport.specs import NETWORKS

NAMES = ["class", "forward", "1st", "a.b", "a_b", 'x"\n{y}', "<b>", "nn", "layers", "name", "x", "né", "层", "_", "ops"]
CONV = ops.Conv((3, 3, 4, 4), (1, 1), "same", (1, 1), 1, True)


def agree(model, folder):
    inputs = samples(model.graph)
    assert_same(in_torch(model, inputs, folder), in_keras(model, inputs, folder))


@ir.block
def unit(x, width, stride):
    y = x | ir.conv2d([3, 3, x.shape[-1], width], stride, 1) | ir.normalisation(scale=False) | ir.activation("relu")
    return ir.mul([y, ir.parameter([width]), float(width)])


def units():
    x = ir.input([16, 16, 3]) | ir.sequence(unit(4, 2), unit(6, 2), unit(8, 2), name="body")
    return with_weights(x | ir.dropout(0.5) | ir.fully_connected(5))


def test_a_repeated_block_is_written_once(tmp_path):
    model = units()
    assert torch_emit.emit(model).source.count("nn.Conv2d(") == 1
    assert keras_emit.emit(model).source.count("layers.Conv2D(") == 1
    agree(model, tmp_path)


def test_a_flatten_costs_no_transpose():
    for channel_major in (False, True):
        model = with_weights(ir.input([4, 5, 3]) | ir.flatten(channel_major=channel_major) | ir.linear(2))
        assert "permute" not in (torch_emit.emit(model).source + keras_emit.emit(model).source).lower()


def test_both_sides_train_the_same_weights():
    model = units()
    module, network = torch_emit.build(model), keras_emit.build(model)
    assert sum(p.numel() for p in module.parameters() if p.requires_grad) == model.graph.parameters
    assert sum(np.prod(v.shape) for v in network.trainable_weights) == model.graph.parameters


def test_frozen_layers_stay_frozen():
    x = apply(CONV, ir.input([5, 5, 4]), trainable=False)
    model = with_weights(apply(ops.BatchNorm(0.1, 0.9, True, True, frozen=True), x, trainable=False))
    module, network, (x,) = torch_emit.build(model).train(), keras_emit.build(model), samples(model.graph)
    assert not network.trainable_weights
    assert not any(p.requires_grad for p in module.parameters())
    trained = module(torch.tensor(x).movedim(-1, 1)).movedim(1, -1).numpy()
    assert_same([keras.ops.convert_to_numpy(network(x))], [trained])


def test_names_stay_text(tmp_path):
    inputs = [ir.input([5, 5, 4], name=name) for name in NAMES]
    x = ir.add(inputs)
    for name in NAMES:
        frame = Frame(name, name)
        x = ir.add([apply(CONV, apply(CONV, x, name=name, frame=frame), name=name, frame=frame), x], name=name)
    agree(with_weights(x), tmp_path)


def test_no_layer_can_hide_an_attribute_of_a_module():
    assert {name for name in dir(torch.nn.Sequential()) if not name.startswith("_")} <= set(TAKEN)


def test_several_inputs_and_outputs_keep_their_order(tmp_path):
    a, b = ir.input([5, 5, 4], name="b"), ir.input([3], name="a")
    late = apply(CONV, apply(CONV, a))
    agree(with_weights([b | ir.linear(2), late, apply(CONV, a), late]), tmp_path)


def test_weights_shared_under_other_settings(tmp_path):
    wide = ops.Conv((3, 3, 4, 4), (1, 1), "same", (2, 2), 1, True)
    model = with_weights(apply(wide, apply(CONV, ir.input([6, 6, 4]), tie=1), tie=1, name="wide"))
    assert len(list(torch_emit.build(model).parameters())) == 2
    with pytest.raises(UnsupportedError, match=r"'wide'.*shares the weights"):
        keras_emit.emit(model)


def test_safetensors_reads_what_is_streamed(tmp_path):
    big = np.arange(700 * 900, dtype=np.float32).reshape(700, 900)
    arrays = {"strided": big.T, "scalar": np.array(2, np.float32), "plain": big}
    write_safetensors({key: Weight.of(array) for key, array in arrays.items()}, tmp_path / "w")
    np.testing.assert_equal(safetensors.numpy.load_file(tmp_path / "w"), arrays)


def test_the_zoo_emits_clean_source(tmp_path):
    for name, network in NETWORKS.items():
        for flavour, version in network.versions.items():
            model = Model(version.build())
            (tmp_path / f"{name}_{flavour}_torch.py").write_text(torch_emit.emit(model).source)
            (tmp_path / f"{name}_{flavour}_keras.py").write_text(keras_emit.emit(model).source)
    rules = ["--isolated", "--select", "E,F,W,I,B", "--line-length", "100"]
    result = subprocess.run([sys.executable, "-m", "ruff", "check", *rules, tmp_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[:3000]


def test_torch_exports_and_changes_precision():
    module, x = torch_emit.build(units()), torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    expected = module(x)
    torch.testing.assert_close(torch.export.export(module, (x,)).module()(x), expected)
    torch.testing.assert_close(torch.compile(module, backend="aot_eager", fullgraph=True)(x), expected)
    torch.testing.assert_close(
        module.half()(x.half()).float(), expected, rtol=0, atol=0.01 * expected.abs().max().item()
    )
    assert module.to("meta")(x.half().to("meta")).shape == expected.shape


def test_keras_compiles_with_xla():
    model = units()
    network, (x,) = keras_emit.build(model), samples(model.graph)
    network.compile(jit_compile=keras.backend.backend() != "torch")
    assert_same([keras.ops.convert_to_numpy(network(x))], [network.predict(x, verbose=0)])


def test_frozen_statistics_stay_frozen_beside_a_scale_that_trains(tmp_path):
    model = with_weights(apply(ops.BatchNorm(0.1, 0.9, True, True, frozen=True), ir.input([5, 5, 4])))
    (x,), built = samples(model.graph), written(keras_emit, model, tmp_path)[1]
    for network in (built, keras.saving.load_model(tmp_path / "model.keras")):
        assert len(network.trainable_weights) == 2
        assert_same([keras.ops.convert_to_numpy(network(x))], [keras.ops.convert_to_numpy(network(x, training=True))])


def test_an_input_that_nothing_reads_keeps_its_place(tmp_path):
    idle, used = ir.input([3], name="idle"), ir.input([5, 5, 4], name="used")
    agree(with_weights(apply(CONV, used), [idle, used]), tmp_path)


def test_a_channels_first_keras_json_gives_no_other_network(tmp_path):
    model = with_weights(ir.input([4, 4, 4]) | ir.conv2d([3, 3, 4, 4]) | ir.max_pool2d([2, 2]) | ir.fully_connected(3))
    inputs = samples(model.graph)
    expected = in_torch(model, inputs, tmp_path)
    keras.config.set_image_data_format("channels_first")
    try:
        with pytest.raises(AssertionError, match="channels_last"):
            written(keras_emit, model, tmp_path)
        assert_same(expected, [keras.saving.load_model(tmp_path / "model.keras").predict(inputs[0], verbose=0)])
    finally:
        keras.config.set_image_data_format("channels_last")
