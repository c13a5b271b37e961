"""The structure of whole models: nesting, sharing, inputs, freezing, and what is refused."""

import keras
import numpy as np
import pytest
from keras import layers as L
from keras import ops as K
from keras.src.applications.convnext import LayerScale, StochasticDepth
from keras.src.applications.inception_resnet_v2 import CustomScaleLayer

import weightport
from tests.backends.keras.read.parity import check, error, functional, run_keras, run_torch, samples, save, scramble
from weightport.backends.keras.read import read_file
from weightport.errors import UnsupportedError, WeightportError
from weightport.ir import ops
from weightport.ir.graph import Probe, Scope

IMAGE = (6, 5, 4)


def base(name="base"):
    x = keras.Input(IMAGE)
    y = L.Conv2D(4, 1, name="last")(L.Dropout(0.5, name="drop")(L.BatchNormalization(name="norm")(L.Conv2D(4, 1)(x))))
    return keras.Model(x, y, name=name)


def test_nested_models_are_scopes(tmp_path):
    head = keras.Sequential([L.Flatten(), L.Dense(3, name="out")], name="head")
    model = check(scramble(functional(keras, IMAGE, lambda x: head(base("unit_2")(base("unit_1")(x))))), tmp_path)
    assert model.graph["unit_2.norm"].scope == (Scope("unit_2", "unit"),)
    assert model.graph["head.out"].origin == Probe("head/out", 0, (0, 1))
    assert model.stored["unit_1.norm.variance"].origin == "unit_1/norm:3"


def test_a_nested_model_with_several_ends(tmp_path):
    pair = functional(keras, [IMAGE, IMAGE], lambda x, y: [L.Dense(2)(x) + L.Dense(2)(y), L.Dense(2)(y)])
    check(scramble(functional(keras, IMAGE, lambda x: [*pair([x, -x]), pair([x * x, x])[1]])), tmp_path)


def test_shared_layers_stay_tied(tmp_path):
    tower, conv = base(), L.SeparableConv2D(4, 1)
    net = scramble(functional(keras, [IMAGE, IMAGE], lambda x, y: conv(tower(x)) - tower(conv(conv(y)))))
    graph = check(net, tmp_path).graph
    assert graph.parameters + graph.statistics == net.count_params()


def test_the_calls_of_a_shared_layer_are_counted_as_keras_makes_them(tmp_path):
    shared = L.Dense(4, activation="tanh")
    net = scramble(functional(keras, (4,), lambda x: shared(x) + L.Dense(4)(L.Dense(4)(shared(2 * x))) + shared(-x)))
    model, (x,), results = check(net, tmp_path, ["keras"]), samples([(None, 4)]), []
    original = shared.call
    shared.call = lambda inputs: results.append(original(inputs)) or results[-1]
    net(x)
    for node in model.graph.nodes:
        if node.origin and node.origin.layer == shared.name:
            part = type(model.graph)("part", model.graph.nodes, model.graph.inputs, (node.name,))
            cut = weightport.ir.tensor.rewrite(type(model)(part, model.stored, ((0, 1),), ((0, 1),)), lambda _, y: y)
            assert error([np.asarray(results[node.origin.call])], run_torch(cut, [x])) < 1e-5
    assert len(results) == 3


def test_a_layer_shared_with_a_nested_model(tmp_path):
    shared = L.Dense(4)
    inner = functional(keras, (4,), lambda x: L.Dense(4)(shared(x)))
    net = scramble(functional(keras, (4,), lambda x: L.Dense(4)(shared(inner(L.Dense(4)(x))))))
    assert check(net, tmp_path, ["keras", "live"]).graph.parameters == net.count_params()


def test_dicts_and_the_order_of_inputs(tmp_path):
    b, a = keras.Input((3,), name="b"), keras.Input(IMAGE, name="a")
    outputs = {"z": L.Dense(2)(b), "y": L.Dense(2)(L.Flatten()(a)) + L.Dense(2)(b)}
    model = check(scramble(keras.Model({"b": b, "a": a}, outputs)), tmp_path)
    assert model.graph.inputs == ("a", "b") and "sorted keys ('y'" in model.notes[0]
    assert check(keras.Model([b, a], outputs["y"]), tmp_path).graph.inputs == ("b", "a")


def test_frozen_layers_stay_frozen(tmp_path):
    frozen, tuned = base("frozen"), base("tuned")
    frozen.trainable = tuned.get_layer("last").trainable = False
    net = scramble(functional(keras, IMAGE, lambda x: base("free")(tuned(frozen(x), training=False))))
    for route in ("keras", "h5", "live"):
        graph = check(net, tmp_path, [route]).graph
        norms = [graph[f"{name}.norm"] for name in ("frozen", "tuned", "free")]
        assert [(norm.trainable, norm.op.frozen) for norm in norms] == [(False, True), (True, True), (True, False)]
        assert not graph["tuned.last"].trainable and "tuned.drop" not in graph and "free.drop" in graph


@pytest.mark.parametrize("route", ["keras", "h5", "live"])
def test_a_layer_thawed_inside_a_frozen_base_trains(route, tmp_path):
    inner = base()
    inner.trainable = False
    inner.get_layer("last").trainable = True
    net = scramble(functional(keras, IMAGE, inner))
    trained = [
        node.name for node in check(net, tmp_path, [route]).graph.nodes if node.op.name == "conv" and node.trainable
    ]
    assert trained == ["base.last"] and len(net.trainable_weights) == 2


def test_a_fixed_batch_is_freed(tmp_path):
    x = keras.Input(IMAGE, batch_size=3)
    model = check(keras.Model(x, K.reshape(x, (3, 30, 4))), tmp_path)
    assert model.graph[model.graph.outputs[0]].shape == (None, 30, 4)


def test_input_shapes_fix_free_sizes(tmp_path):
    path = save(functional(keras, (None, None, 4), L.Conv2D(2, 3)), tmp_path / "net.keras")
    assert read_file(path, input_shapes=[IMAGE]).graph.nodes[-1].shape == (None, 4, 3, 2)
    for shapes, message in (([(6, 5, 3)], "does not fit"), ([IMAGE, IMAGE], "2 input shapes")):
        with pytest.raises(WeightportError, match=message):
            read_file(path, input_shapes=shapes)


def test_mixed_precision_is_read_as_float32(tmp_path):
    def build(policy):
        return scramble(keras.Sequential([keras.Input(IMAGE), L.Conv2D(3, 2, dtype=policy), L.Dense(2, dtype=policy)]))

    model, inputs = read_file(save(build("mixed_float16"), tmp_path / "net.keras")), samples([(None, *IMAGE)])
    assert error(run_keras(build("float32"), inputs), run_torch(model, inputs)) < 1e-5
    assert "mixed_float16" in model.notes[0]


def test_the_layers_of_keras_applications_are_built_in(tmp_path):
    def function(x):
        return CustomScaleLayer(0.17)([x, StochasticDepth(0.2, name="depth")(LayerScale(1e-6, 4)(x))])

    graph = check(scramble(functional(keras, IMAGE, function)), tmp_path).graph
    assert graph["depth"].op == ops.Dropout(0.2, "sample") and graph.parameters == 4


def test_what_is_left_out_is_noted(tmp_path):
    def function(x):
        return L.Dense(2, kernel_regularizer="l2", name="head")(L.RandomFlip(name="flip")(x))

    flip, head = check(functional(keras, IMAGE, function), tmp_path).notes
    assert "training only" in flip and "'flip'" in flip and "Regularizers" in head and "'head'" in head


class Custom(L.Layer):
    def call(self, x):
        return x + 1


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_one_error_lists_every_refused_layer(suffix, tmp_path):
    def function(x):
        x = Custom(name="own")(L.Lambda(K.square, name="code")(x))
        x = L.Conv2D(2, 1, activation="sparsemax", name="sparse")(L.Conv2D(2, 1, name="fine")(x))
        x = keras.Sequential([L.Resizing(4, 4, "bicubic", name="cubic")], name="inner")(x)
        x = L.Dropout(0.5, name="random")(x, training=True)
        return L.LSTM(2, name="memory")(L.Reshape((4, -1))(x))

    with pytest.raises(UnsupportedError) as caught:
        read_file(save(functional(keras, IMAGE, function), tmp_path / f"net.{suffix}"))
    problems = dict(caught.value.problems)
    assert list(problems) == ["code", "own", "sparse", "inner/cubic", "random", "memory"]
    assert "file.py:function" in problems["code"] and "file.py:function" in problems["own"]
    assert "'bicubic'" in problems["inner/cubic"]


@pytest.mark.parametrize("branch", [K.log, K.sqrt, lambda x: 1 / x, lambda x: float("-inf")])
def test_a_where_that_hides_a_nan_or_an_infinity_is_refused(branch, tmp_path):
    net = functional(keras, (4,), lambda x: K.where(x > 0, branch(x), x))
    with pytest.raises(UnsupportedError, match="infinite or NaN"):
        read_file(save(net, tmp_path / "net.keras"))


def test_a_quantised_layer_is_refused(tmp_path):
    net = functional(keras, (4,), L.Dense(2, name="small"))
    net.quantize("int8")
    with pytest.raises(UnsupportedError, match=r"'small'.*quantised"):
        read_file(save(net, tmp_path / "net.keras"))
