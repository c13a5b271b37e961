"""Comparing a module with what it converts to."""

import numpy as np
import torch
from torch import nn

from tests.calibration import calibrate_torch, sample
from weightport.backends import emitter
from weightport.backends.torch.outputs import flattened
from weightport.backends.torch.read import read_live
from weightport.ir.shapes import permute

LIMIT = 1e-4


class Net(nn.Module):
    """A module from a function of the module and its inputs. Keywords become attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def run_torch(module, inputs):
    with torch.no_grad():
        outputs = flattened(module(*(torch.tensor(np.array(x, order="C")) for x in inputs)))
    return [y.detach().numpy() for y in outputs if y is not None]


def run_converted(model, framework, inputs):
    """The converted model, and its outputs for inputs in the source's layout, put back into that layout."""
    emitted, built = emitter(framework).emit(model), emitter(framework).build(model)
    layouts = zip(inputs, model.input_layouts, emitted.input_layouts, strict=True)
    inputs = [x.transpose(permute(ours, theirs)) for x, ours, theirs in layouts]
    if framework == "torch":
        outputs = run_torch(built, inputs)
    else:
        outputs = [np.asarray(y) for y in flattened(built(inputs if len(inputs) > 1 else inputs[0], training=False))]
    layouts = zip(outputs, model.output_layouts, emitted.output_layouts, strict=True)
    return built, [y.transpose(np.argsort(permute(ours, theirs))) for y, ours, theirs in layouts]


def assert_close(expected, found):
    assert [y.shape for y in found] == [y.shape for y in expected]
    for a, b in zip(expected, found, strict=True):
        assert np.abs(a - b).max() <= LIMIT * np.abs(a).max()


def assert_converts(module, *shapes, calibrate=True):
    """A module equals its Keras and PyTorch conversions, and the latter, read in its turn, still does."""
    if calibrate:
        calibrate_torch(module, *shapes)
    model = read_live(module, shapes)
    inputs = [2 * sample(shape, batch=3, seed=10 + index) for index, shape in enumerate(shapes)]
    expected = run_torch(module.eval(), inputs)
    assert any(np.ptp(y, axis=0).max() > 100 * LIMIT * np.abs(y).max() for y in expected), "the input has no effect"
    assert_close(expected, run_converted(model, "keras", inputs)[1])
    built, found = run_converted(model, "torch", inputs)
    assert_close(expected, found)

    layouts = zip(inputs, model.input_layouts, emitter("torch").emit(model).input_layouts, strict=True)
    inputs = [x.transpose(permute(ours, theirs)) for x, ours, theirs in layouts]
    again = read_live(built, [x.shape[1:] for x in inputs])
    assert_close(run_torch(built, inputs), run_converted(again, "torch", inputs)[1])
    return model


def op_names(model):
    return [node.op.name for node in model.graph.nodes[len(model.graph.inputs) :]]
