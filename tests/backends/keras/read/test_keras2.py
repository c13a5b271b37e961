"""Models of Keras 2, with `tf_keras` as the reference: its files, its TensorFlow ops and its live models."""

import json
import shutil
import zipfile

import h5py
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras import layers as L

from tests.backends.keras.read.parity import check, error, functional, run_keras, run_torch, samples, save, scramble
from weightport.backends.keras.read import read_file
from weightport.errors import UnsupportedError

IMAGE, EVEN, FREE = (9, 7, 4), (8, 6, 4), (None, None, 4)
RAMP = np.arange(1, 5, dtype="float32")
SIDES = [[0, 0], [1, 2], [2, 0], [0, 0]]
ROUTES = ("h5", "keras", "live")


def block(*layers):
    return tf_keras.Sequential(list(layers))


def inner(shape=IMAGE):
    return functional(tf_keras, shape, lambda x: L.Conv2D(4, 1)(L.BatchNormalization()(L.Conv2D(4, 1)(x))))


def twice(layer):
    return lambda x: layer(tf.nn.relu(layer(x)))


def adapted(x):
    layer = L.Normalization()
    layer.adapt(np.float32(np.random.default_rng(0).normal(1, 3, (20, *IMAGE))))
    return layer(x)


ROWS = {
    "convolutions": (
        IMAGE,
        lambda x: L.Conv2DTranspose(3, 3, 2, "same")(
            L.SeparableConv2D(5, 2)(L.DepthwiseConv2D(2, depth_multiplier=2)(x))
        ),
    ),
    "output padding": (IMAGE, lambda x: L.Conv2DTranspose(3, (3, 4), 2, "same", output_padding=(0, 1))(x)),
    "hard sigmoid": (IMAGE, lambda x: L.Activation("hard_sigmoid")(x)),
    "activations": (
        IMAGE,
        lambda x: [
            L.Activation(name)(x)
            for name in ("swish", "gelu", "mish", "selu", "softmax", tf.nn.leaky_relu, tf.nn.relu6)
        ],
    ),
    "activation layers": (
        IMAGE,
        lambda x: [
            L.LeakyReLU()(x),
            L.LeakyReLU(0.1)(x),
            L.ThresholdedReLU(0.5)(x),
            L.ReLU(2, 0.1, 1)(x),
            L.PReLU(shared_axes=[1])(x),
        ],
    ),
    "layer as activation": (IMAGE, lambda x: L.Conv2D(3, 2, activation=L.PReLU())(x)),
    "norms": (
        IMAGE,
        lambda x: [
            L.BatchNormalization()(x),
            L.LayerNormalization([1, 2])(x),
            L.GroupNormalization(2)(x),
            L.UnitNormalization()(x),
        ],
    ),
    "slash in a name": (IMAGE, lambda x: L.Conv2D(2, 1, name="stem/conv")(L.BatchNormalization(name="stem")(x))),
    "preprocessing": (
        IMAGE,
        lambda x: [L.Rescaling(RAMP.tolist(), 1)(x), L.Resizing(5, 9)(x), L.CenterCrop(4, 5)(x), L.RandomCrop(4, 5)(x)],
    ),
    "adapted": (IMAGE, adapted),
    "augmentation": (
        IMAGE,
        lambda x: L.SpatialDropout2D(0.5)(block(L.RandomFlip(), L.RandomZoom(0.2), L.RandomContrast(0.1))(x)),
    ),
    "attention": ((5, 4), lambda x: [L.MultiHeadAttention(2, 3)(x, x), L.Attention(True)([x, -x])]),
    "time distributed": (
        (3, *IMAGE),
        lambda x: L.TimeDistributed(block(L.Conv2D(2, 2), L.BatchNormalization(), L.Flatten()))(x),
    ),
    "nested, feeding a layer": (IMAGE, lambda x: L.Dense(2)(inner()(x))),
    "nested twice over": (IMAGE, lambda x: block(inner(), L.BatchNormalization(), L.Dense(4))(x) + x),
    "nested and shared": (IMAGE, lambda x: twice(inner())(x)),
    "sequence, shared": (IMAGE, lambda x: twice(block(L.Conv2D(4, 1), L.BatchNormalization()))(x)),
    "operators": (IMAGE, lambda x: (1 - x) * RAMP / (abs(x) + 1) + x**2 - tf.maximum(-x, 0.5) + 2 * x),
    "functions": (
        IMAGE,
        lambda x: [
            tf.nn.gelu(x) - x,
            tf.nn.swish(x),
            tf.nn.leaky_relu(x, 0.1),
            tf.nn.softmax(x),
            tf.clip_by_value(x, -1, 2),
            tf.math.l2_normalize(x, -1),
            tf.identity(x) * 2,
        ],
    ),
    "reductions": (
        IMAGE,
        lambda x: [
            tf.reduce_mean(x, [1, 2], keepdims=True),
            tf.reduce_max(x, axis=-1),
            tf.math.reduce_std(x, 1),
            tf.norm(x, axis=-1),
        ],
    ),
    "shapes": (
        IMAGE,
        lambda x: [
            tf.reshape(x, [-1, 63, 4]),
            tf.transpose(x, [0, 3, 1, 2]),
            tf.squeeze(tf.expand_dims(x, 1), 1),
            tf.concat([x, -x], 2),
            tf.stack([x, x], -1),
        ],
    ),
    "slices": (
        IMAGE,
        lambda x: [
            x[:, 1:-1, ::2],
            x[:, :, 0],
            x[:, None, :, ::-1],
            *tf.split(x, 2, -1),
            *tf.split(x, [2, -1], 1),
            tf.gather(x, [2, 0], axis=3),
        ],
    ),
    "padding": (
        IMAGE,
        lambda x: [tf.pad(x, SIDES), tf.pad(x, SIDES, "REFLECT"), tf.pad(x, SIDES, constant_values=2.0)],
    ),
    "images": (
        EVEN,
        lambda x: [
            tf.nn.depth_to_space(x, 2),
            tf.nn.space_to_depth(x, 2),
            tf.image.resize(x, (5, 9)),
            tf.image.resize(x, (5, 9), "nearest"),
            tf.nn.max_pool2d(x, 3, 2, "SAME"),
            tf.nn.avg_pool(x, [1, 2, 2, 1], [1, 1, 1, 1], "VALID"),
        ],
    ),
    "old resizes": (
        EVEN,
        lambda x: [
            tf.compat.v1.image.resize_bilinear(x, (9, 9), align_corners=True),
            tf.compat.v1.image.resize_nearest_neighbor(x, (9, 9)),
        ],
    ),
    "sizes at run time": (
        IMAGE,
        lambda x: [tf.reshape(x, [tf.shape(x)[0], -1, tf.shape(x)[3]]), tf.image.resize(x, tf.shape(x)[1:3] * 2)],
    ),
    "a range from sizes": (IMAGE, lambda x: x[:, : tf.shape(x)[1] // 2]),
    "a size as a number": (IMAGE, lambda x: x / tf.sqrt(tf.cast(tf.shape(x)[1], tf.float32))),
    "rows and back": (IMAGE, lambda x: tf.reshape(tf.tanh(tf.reshape(x, [-1, 4])), [tf.shape(x)[0], 7, 36])),
    "local response norm": (IMAGE, lambda x: [tf.nn.local_response_normalization(x), tf.nn.lrn(x, 1, 2.0, 0.1, 0.75)]),
    "image functions": (
        IMAGE,
        lambda x: [
            tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 1, 1], [1, 1, 1, 1], "SAME"),
            tf.image.per_image_standardization(x),
            tf.image.grayscale_to_rgb(tf.image.rgb_to_grayscale(x[:, :, :, 1:])),
            tf_keras.backend.batch_flatten(x),
        ],
    ),
    "products": ((5, 4), lambda x: [tf.matmul(x, x, transpose_b=True), tf.cast(x > 0, tf.float32)]),
}


@pytest.mark.parametrize("name", ROWS)
def test_a_layer_is_read_exactly(name, tmp_path):
    net = scramble(functional(tf_keras, *ROWS[name]))
    for layer in net.layers:
        layer.finalize_state()
    assert check(net, tmp_path, ROUTES).source.keras_version == tf_keras.__version__


def test_rows_are_not_taken_for_the_batch(tmp_path):
    net = functional(tf_keras, IMAGE, lambda x: tf.reshape(tf.tanh(tf.reshape(x, [-1, 4])), [tf.shape(x)[0], -1, 2]))
    with pytest.raises(UnsupportedError, match="reshape"):
        read_file(save(net, tmp_path / "net.h5"))


def test_added_losses_and_metrics_are_passed_over(tmp_path):
    net = scramble(functional(tf_keras, [(4,), (2,)], lambda x, truth: L.Dense(2)(x)))
    net.add_loss(tf.math.cumsum(net.output - net.inputs[1]))
    net.add_metric(net.output, "mean")
    check(net, tmp_path, ROUTES)


def test_mixed_precision_is_read_as_float32(tmp_path):
    def build(policy):
        return scramble(block(L.InputLayer(IMAGE), L.Conv2D(3, 2, dtype=policy), L.Dense(2, dtype=policy)))

    model, inputs = read_file(save(build("mixed_float16"), tmp_path / "net.h5")), samples([(None, *IMAGE)])
    assert error(run_keras(build("float32"), inputs), run_torch(model, inputs)) < 1e-5


def test_an_ellipsis(tmp_path):
    check(functional(tf_keras, IMAGE, lambda x: x[..., 1:]), tmp_path, ("h5", "live"))  # `.keras` cannot hold one


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("frozen", [(), (1,), (2,), (1, 2, 3), "all"])
def test_freezing_reorders_a_nested_model(frozen, named, tmp_path):
    base = inner()
    for layer in [base] if frozen == "all" else [base.layers[i] for i in frozen]:
        layer.trainable = False
    net = scramble(block(L.InputLayer(IMAGE), base, L.Dense(2)))
    path = save(net, tmp_path / "net.h5")
    if not named:  # the names then tell nothing, and the flags have to
        with h5py.File(path, "r+") as file:
            group = file["model_weights"][base.name]
            names = list(group.attrs["weight_names"])
            for number, name in enumerate(names):
                group.move(name, f"param_{number}")
            group.attrs["weight_names"] = [f"param_{number}" for number in range(len(names))]
    model, inputs = read_file(path), samples([(None, *IMAGE)])
    assert error(run_keras(net, inputs), run_torch(model, inputs)) < 1e-5
    expected = [layer.trainable for layer in (*base.layers[1:], net.layers[-1])]
    assert [node.trainable for node in model.graph.nodes[1:]] == expected


@pytest.mark.parametrize("separator", ["/", "\\"], ids=["posix", "windows"])
@pytest.mark.parametrize("doubled", [False, True])
def test_the_archives_of_keras_2_13_and_2_14(doubled, separator, tmp_path):
    net = scramble(block(L.InputLayer(IMAGE), *(L.Conv2D(4, 1, activation="tanh") for _ in range(7))))
    with zipfile.ZipFile(save(net, tmp_path / "new.keras")) as archive:
        archive.extractall(tmp_path / "old")
    with h5py.File(tmp_path / "old/model.weights.h5", "r+") as file:
        for number in range(7):
            new, old = (f"conv2d_{n}".removesuffix("_0") for n in (number, 2 * number if doubled else number))
            file.move(f"layers/{new}", f"_layer_checkpoint_dependencies{separator}{old}")
    path = shutil.make_archive(tmp_path / "old", "zip", tmp_path / "old")
    inputs = samples([(None, *IMAGE)])
    assert error(run_keras(net, inputs), run_torch(read_file(path), inputs)) < 1e-5


def raw(op, inputs, constants=(), **attributes):
    count = len(inputs) + len(constants)
    attributes = {"T": {"type": "DT_FLOAT"}, **attributes}
    node = {"name": op, "op": op, "input": [f"in{i}" for i in range(count)], "attr": attributes}
    return tf_keras.src.engine.base_layer.TensorFlowOpLayer(node, op, dict(constants))(inputs)


def raw_ops(x):
    whole = {"Index": {"type": "DT_INT32"}, "ellipsis_mask": {"i": "1"}, "shrink_axis_mask": {"i": "4"}}
    ranges = {1: np.int32([0, 1, 2]), 2: np.int32([0, 6, 3]), 3: np.int32([1, 2, 1])}
    return [
        raw("AddV2", [x, raw("Relu6", [x])]),
        raw("Sub", [x], {0: np.float32(1.5)}),
        raw("Mul", [x], {1: RAMP}),
        raw("Mean", [x], {1: np.int32([1, 2])}, keep_dims={"b": True}),
        raw("ConcatV2", [x, x], {2: np.int32(-1)}, N={"i": "2"}),
        raw("MirrorPad", [x], {1: np.int32(SIDES)}, mode={"s": "UkVGTEVDVA=="}),
        raw("DepthToSpace", [x], block_size={"i": "2"}, data_format={"s": "TkhXQw=="}),
        raw("StridedSlice", [x], ranges, end_mask={"i": "2"}, **whole),
        raw("ResizeBilinear", [x], {1: np.int32([5, 9])}, half_pixel_centers={"b": True}),
        raw("LeakyRelu", [x], alpha={"f": 0.25}),
        *raw("Split", [x], {0: np.int32(3)}, num_split={"i": "2"}),
    ]


def test_raw_tensorflow_ops(tmp_path):
    net, inputs = functional(tf_keras, IMAGE, raw_ops), samples([(None, *IMAGE)])
    expected = [np.asarray(y) for y in net.predict_on_batch(inputs[0])]
    assert error(expected, run_torch(read_file(save(net, tmp_path / "net.h5")), inputs)) < 1e-5


def test_a_json_without_a_version_keeps_its_hard_sigmoid(tmp_path):
    net = scramble(functional(tf_keras, (4,), L.Dense(5, activation="hard_sigmoid")))
    (tmp_path / "net.json").write_text(json.dumps(net.get_config()))
    net.save_weights(tmp_path / "net.h5")
    model, inputs = read_file(tmp_path / "net.json", tmp_path / "net.h5"), samples([(None, 4)])
    assert error(run_keras(net, inputs), run_torch(model, inputs)) < 1e-5


def test_lambdas_and_unknown_functions_are_refused_together(tmp_path):
    def function(x):
        return L.LSTM(2, name="memory")(tf.math.cumsum(L.Lambda(lambda x: x + 1, name="plus")(x), axis=1))

    with pytest.raises(UnsupportedError) as caught:
        read_file(save(functional(tf_keras, (3, 4), function), tmp_path / "net.h5"))
    (plus, code), (_, unknown), (memory, _) = caught.value.problems
    assert (plus, memory) == ("plus", "memory") and "never runs" in code and "cumsum" in unknown
