"""A user's own spec gets what a network of the zoo gets."""

import numpy as np
import pytest
from safetensors.numpy import save_file

import weightport
from tests.calibration import sample
from tests.parity.comparing import assert_equal, outputs, saved
from weightport import WeightportError, ir, load


def net(input_shape=(9, 8, 3), classes=4, channel_major=False):
    x = ir.input(input_shape) | ir.conv2d([3, 3, input_shape[-1], 5], name="stem") | ir.activation("relu")
    x = x | ir.conv2d([3, 3, 5, 5], name="a") | ir.activation("tanh") | ir.conv2d([3, 3, 5, 5], name="b")
    return ir.network(x | ir.flatten(channel_major=channel_major) | ir.linear(classes, name="scores"), "net")


def by_hand(framework, classes):
    if framework == "torch":
        from torch import nn

        convs = [nn.Conv2d(channels, 5, 3, padding=1) for channels in (3, 5, 5)]
        layers = [convs[0], nn.ReLU(), convs[1], nn.Tanh(), *[nn.Identity()] * 6, convs[2], nn.Flatten()]
        return nn.Sequential(*layers, nn.Linear(360, classes))
    import keras

    convs = [keras.layers.Conv2D(5, 3, padding="same", activation=f) for f in ("relu", "tanh", None)]
    return keras.Sequential([keras.Input((9, 8, 3)), *convs, keras.layers.Flatten(), keras.layers.Dense(classes)])


@pytest.mark.parametrize("framework", ["keras", "torch"])
def test_a_file_from_a_hand_written_model_with_other_classes(framework, tmp_path):
    reference, x = by_hand(framework, 7), sample((9, 8, 3))
    model = load(net, weights=saved(reference, framework, (9, 8, 3), tmp_path))
    assert (model.source.framework, model.source.settings) == (framework, {"classes": 7})
    assert_equal(outputs(reference, x), outputs(model.to_torch(), x))
    assert_equal(outputs(reference, x), outputs(model.to_keras(), x))


def test_a_whole_keras_model_gives_its_size_and_is_compared_with_the_spec(tmp_path):
    reference, path = by_hand("keras", 4), tmp_path / "whole.keras"
    reference.save(path)
    resized = load(lambda input_shape=(5, 5, 1): net(input_shape), weights=path)
    assert resized.notes == ("Took input_shape=[9, 8, 3] from the file.",)
    reference.layers[1].activation = reference.layers[0].activation
    reference.save(path)
    (note,) = load(net, weights=path).notes
    assert "its function is relu in the source and tanh in the target" in note
    assert f"give {path} as the source" in note


def test_free_tensors_of_one_size_in_two_custom_classes_are_not_guessed_at(tmp_path):
    import keras

    class Shift(keras.Layer):
        def build(self, shape):
            self.value = self.add_weight(shape=shape[-1:])

        def call(self, x):
            return x + self.value

    class Again(Shift):
        pass

    graph = ir.network(ir.add([ir.add([ir.input([3]), ir.parameter([3], "a")]), ir.parameter([3], "b")]))
    (alike := keras.Sequential([keras.Input((3,)), Shift(), Shift()])).save_weights(path := tmp_path / "x.weights.h5")
    np.testing.assert_array_equal(list(load(graph, weights=path).weights.values()), alike.get_weights())
    keras.Sequential([keras.Input((3,)), Shift(), Again()]).save_weights(path)
    with pytest.raises(WeightportError, match="no weights for the parameter"):
        load(graph, weights=path)


def test_safetensors_order_goes_by_the_numbers_in_the_names(tmp_path):
    from safetensors.torch import save_file

    reference, x = by_hand("torch", 4), sample((9, 8, 3))
    saved(reference, "torch", (9, 8, 3), tmp_path)
    save_file(reference.state_dict(), path := tmp_path / "w.safetensors")  # where layer 10 precedes layer 2
    model = load(net, weights=path)
    assert "by their order in the file" in model.notes[0]
    assert_equal(outputs(reference, x), outputs(model.to_torch(), x))


def test_layers_of_one_shape_are_not_paired_when_the_files_order_is_not_the_networks(tmp_path):
    shapes = {"first": (5, 3, 3, 3), "second": (5, 5, 3, 3), "third": (5, 5, 3, 3), "out": (4, 360)}
    state = {f"{name}.weight": np.zeros(shape, np.float32) for name, shape in shapes.items()}
    state |= {f"{name}.bias": np.zeros(shape[0], np.float32) for name, shape in shapes.items()}
    save_file(state, path := tmp_path / "w.safetensors")
    with pytest.raises(WeightportError, match=r"missing from the file: 'stem\.weight'"):
        load(net, weights=path)


@pytest.mark.parametrize("channel_major", [False, True])
@pytest.mark.parametrize("to", ["keras", "torch"])
def test_the_weights_of_a_conversion_fit_the_spec_again(to, channel_major, tmp_path):
    settings = {"channel_major": channel_major}
    model = load(net, weights="random", settings=settings)
    done = weightport.convert(model, to, tmp_path / "out", verify=False)
    again = load(net, weights=done.folder / done.manifest.weights_file, settings=settings)
    assert again.notes == ()
    assert all(np.array_equal(again.weights[key], array) for key, array in model.weights.items())


def test_the_input_shape_is_in_the_sources_layout():
    for framework, shape in ("torch", (1, 6, 7)), ("keras", (6, 7, 1)):
        model = load(net, framework=framework, weights="random", input_shape=shape)
        assert model.graph.nodes[0].shape == (None, 6, 7, 1)
    with pytest.raises(WeightportError, match="argument `input_shape`"):
        load(net(), weights="random", input_shape=(6, 7, 1))


@pytest.mark.parametrize("weights", [None, "imagenet"])
def test_it_has_no_published_weights(weights):
    with pytest.raises(WeightportError, match="`--weights FILE`, or `--weights random`"):
        load(net, weights=weights)
