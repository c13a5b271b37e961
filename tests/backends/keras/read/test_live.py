"""Live models, whose subclassed layers and Lambdas are traced."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import layers as L
from keras import ops as K

from tests.backends.keras.read.parity import check, functional, scramble
from weightport.backends.keras.read import read_live
from weightport.backends.torch import emit
from weightport.errors import UnsupportedError, WeightportError
from weightport.ir import ops

IMAGE = (8, 6, 4)
ROUTES = ("live", "again")
both = pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "keras2"])


def residual_unit(library):
    class ResidualUnit(library.layers.Layer):
        def __init__(self, filters, strides=1):
            super().__init__()
            layers = library.layers
            self.activation = library.activations.get("relu")
            self.main = [layers.Conv2D(filters, 3, strides, "same", use_bias=False), layers.BatchNormalization()]
            self.skip = layers.Conv2D(filters, 1, strides) if strides > 1 else None
            self.drop = layers.Dropout(0.2)

        def call(self, inputs, training=False):
            x = self.main[1](self.main[0](inputs), training=training)
            return self.activation(self.drop(x, training=training) + (self.skip(inputs) if self.skip else inputs))

    return ResidualUnit


@both
def test_the_textbook_resnet(library, tmp_path):
    unit = residual_unit(library)
    net = library.Sequential([library.Input(IMAGE), unit(4), unit(4), unit(6, 2), library.layers.Dense(3)])
    model = check(scramble(net), tmp_path, ROUTES)
    first = net.layers[0].name
    assert model.graph[f"{first}.main_1"].op.frozen is False
    assert isinstance(model.graph[f"{first}.drop"].op, ops.Dropout)
    assert model.stored[f"{first}.main_1.mean"].origin == f"{first}/{net.layers[0].main[1].name}:2"
    assert "class ResidualUnit(" in emit.emit(model).source


@both
def test_a_subclassed_model(library, tmp_path):
    class Net(library.Model):
        def __init__(self):
            super().__init__()
            self.unit, self.head = residual_unit(library)(4), library.layers.Dense(3)
            self.shift = self.add_weight(name="shift", shape=(3,))

        def call(self, inputs):
            x, y = inputs
            return {"b": self.head(self.unit(x)) + self.shift, "a": self.head(y)}

    net = Net()
    with pytest.raises(WeightportError, match="--input-shape"):
        read_live(net)
    read_live(net, [IMAGE, (4,)])
    model = check(scramble(net), tmp_path, ROUTES, [(None, *IMAGE), (None, 4)])
    assert model.graph.parameters + model.graph.statistics == net.count_params()
    assert [x.shape for x in map(read_live(net).graph.__getitem__, model.graph.inputs)] == [(None, *IMAGE), (None, 4)]


class Gate(L.Layer):
    def build(self, shape):
        self.scale = self.add_weight(shape=(shape[-1],))
        self.mix = self.add_weight(shape=(shape[-1], 5))
        self.fixed = self.add_weight(shape=(), trainable=False)

    def call(self, x):
        return K.matmul(x * K.reshape(K.softplus(self.scale), (1, 1, 1, -1)), self.mix) + self.fixed


class Patches(L.Layer):
    def call(self, x):
        batch, height, width, channels = K.shape(x)
        return K.reshape(x, (batch, height * width, channels)), K.reshape(x, (batch, -1, 2))


class WithTensorFlow(L.Layer):
    def call(self, x):
        pooled = tf.reduce_mean(tf.nn.relu(x), [1, 2], keepdims=True)
        y = tf.concat([x * tf.sigmoid(pooled), tf.pad(x, [[0, 0], [1, 0], [0, 0], [0, 0]])[:, :-1]], -1)
        return tf.reshape(y, [tf.shape(y)[0], 48, 8])


class RawConvolution(L.Layer):
    def build(self, shape):
        self.kernel = self.add_weight(shape=(3, 2, shape[-1], 2))

    def call(self, x):
        self.add_loss(K.sum(x))
        return tf.nn.conv2d(x, self.kernel, [1, 2, 1, 1], "SAME")


class Narrow(L.Conv2D):
    def __init__(self):
        super().__init__(2, 3)


class Doubled(L.Conv2D):
    def call(self, x):
        return 2 * super().call(x)


ROWS = {
    "variables": lambda x: Gate()(x),
    "a shared layer with variables": lambda x: (lambda gate: gate(x) - gate(x[:, ::-1]))(Gate()),
    "sizes": lambda x: list(Patches()(x)),
    "TensorFlow's functions": lambda x: WithTensorFlow()(x),
    "a raw convolution and a penalty": lambda x: RawConvolution()(x),
    "lambda": lambda x: L.Lambda(lambda x, by: x / by - 1, arguments={"by": 127.5})(x),
    "lambda of two": lambda x: L.Lambda(lambda pair: pair[0] * tf.tanh(pair[1]))([x, x + 1]),
    "own activation": lambda x: L.Conv2D(3, 2, activation=lambda x: x * K.sigmoid(1.7 * x))(x),
    "an op named as an activation": lambda x: L.Activation(K.gelu)(x) - x,
    "subclass with settings": lambda x: Narrow()(x),
    "subclass with code": lambda x: Doubled(3, 2, activation="relu")(x),
    "wrapped code": lambda x: L.TimeDistributed(L.Lambda(K.square))(x),
}


@pytest.mark.parametrize("name", ROWS)
def test_code_is_traced(name, tmp_path):
    net = scramble(functional(keras, IMAGE, ROWS[name]))
    model = check(net, tmp_path, ROUTES)
    trained = {node.key(role) for node in model.graph.nodes if node.trainable for role in model.graph.roles(node)}
    assert len(trained) == len(net.trainable_weights) and not model.notes


def test_a_variable_that_becomes_a_constant_is_noted(tmp_path):
    class Positions(L.Layer):
        def build(self, shape):
            self.table = L.Embedding(*shape[-2:], name="table")
            self.table.build()

        def call(self, x):
            return x + self.table(K.arange(x.shape[-2]))

    (note,) = check(scramble(functional(keras, IMAGE, Positions())), tmp_path, ROUTES).notes
    assert "constants" in note and "table/embeddings" in note


def test_keras_2_traces_tensorflow_and_variables(tmp_path):
    class Scaled(tf_keras.layers.Layer):
        def build(self, shape):
            self.scale = self.add_weight("scale", (shape[-1],))

        def call(self, x):
            return tf.einsum("bhwc,c->bhw", tf.nn.relu(x), tf.exp(self.scale))[:, 1:]

    net = functional(tf_keras, IMAGE, lambda x: tf_keras.layers.Lambda(lambda x: x / 2)(Scaled()(x)))
    check(scramble(net), tmp_path, ROUTES)


def test_the_model_is_left_as_it_was_found():
    net = functional(keras, IMAGE, lambda x: Gate()(residual_unit(keras)(4)(x)))

    def state():
        return [(dict(vars(layer)), len(layer._inbound_nodes)) for layer in net._flatten_layers()]

    before = state()
    read_live(net)
    for (attributes, calls), (attributes_now, calls_now) in zip(before, state(), strict=True):
        assert calls == calls_now
        assert all(attributes_now[name] is value for name, value in attributes.items() if name != "_called")
    with pytest.raises(ValueError, match="KerasTensor"):
        tf.nn.relu(keras.Input((2,)))


def test_control_flow_on_data_is_refused():
    class Branching(L.Layer):
        def compute_output_shape(self, shape):
            return shape

        def call(self, x):
            return x if K.sum(x) > 0 else -x

    net = functional(keras, (3, 4), lambda x: L.GRU(2, name="memory")(Branching(name="branch")(x)))
    with pytest.raises(UnsupportedError) as caught:
        read_live(net)
    assert [name for name, _ in caught.value.problems] == ["branch", "memory"]


def test_the_same_code_gives_the_same_source():
    def source():
        return emit.emit(
            read_live(keras.Sequential([keras.Input(IMAGE, name="x"), Gate(name="gate")], name="net"))
        ).source

    assert source() == source()


def test_an_unbuilt_sequential_takes_its_shape():
    model = read_live(keras.Sequential([L.Flatten(), L.Dense(2, name="head")]), [IMAGE])
    assert model.weights["head.kernel"].shape == (np.prod(IMAGE), 2)
