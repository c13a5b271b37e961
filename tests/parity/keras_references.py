"""The networks without a stock class, written straight in Keras from their descriptions."""

import keras
import numpy as np
from keras import layers, ops


def lrn(x):
    near = np.abs(np.subtract.outer(*[np.arange(x.shape[-1])] * 2)) <= 2
    return layers.Lambda(lambda t: t / (2 + 1e-4 * ops.matmul(t * t, near.astype("float32"))) ** 0.75)(x)


def conv(filters, size, strides=1, **options):
    return layers.Conv2D(filters, size, strides, activation="relu", **options)


def dense_head(activation, classes):
    hidden = [layer for _ in range(2) for layer in (layers.Dense(4096, activation), layers.Dropout(0.5))]
    return [layers.Flatten(), *hidden, layers.Dense(classes, "softmax")]


def lenet():
    features = [keras.Input((28, 28, 1)), conv(32, 3), conv(64, 3), layers.MaxPooling2D(), layers.Dropout(0.25)]
    head = [layers.Flatten(), layers.Dense(128, "relu"), layers.Dropout(0.5), layers.Dense(10, "softmax")]
    return keras.Sequential(features + head)


def lenet5():
    model = keras.Sequential([keras.Input((32, 32, 1))])
    for filters in (6, 16):
        model.add(layers.Conv2D(filters, 5, activation="tanh"))
        model.add(layers.AveragePooling2D(2))
    for layer in layers.Conv2D(120, 5, activation="tanh"), layers.Flatten(), layers.Dense(84, "tanh"):
        model.add(layer)
    model.add(layers.Dense(10, "softmax"))
    return model


class Distances(layers.Layer):
    def build(self, shape):
        self.centres = self.add_weight(shape=(95, shape[-1]), name="centres")

    def call(self, x):
        return ops.sum(ops.square(x[:, None] - self.centres), axis=-1)


def lenet_pen():
    first = [keras.Input((20, 18, 5)), layers.Conv2D(8, 3, activation="tanh"), layers.AveragePooling2D(2)]
    second = [layers.Conv2D(25, 5, activation="tanh"), layers.Conv2D(84, 4, activation="tanh")]
    return keras.Sequential([*first, *second, layers.AveragePooling2D((2, 1)), layers.Flatten(), Distances()])


def alexnet_flowers():
    def stage(*convs):
        return [*convs, layers.MaxPooling2D(3, 2), layers.BatchNormalization()]

    features = stage(conv(96, 11, 4)) + stage(conv(256, 5)) + stage(conv(256, 3), conv(384, 3), conv(384, 3))
    return keras.Sequential([keras.Input((224, 224, 3)), *features, *dense_head("tanh", 17)])


def vgg_flowers():
    features = [keras.Input((224, 224, 3))]
    for filters, count in (64, 2), (128, 2), (256, 3), (512, 3), (512, 3):
        features += [*(conv(filters, 3) for _ in range(count)), layers.MaxPooling2D(2), layers.BatchNormalization()]
    return keras.Sequential(features + dense_head("relu", 17))


def resnet34():
    def conv_bn(x, filters, size, strides):
        return layers.BatchNormalization()(layers.Conv2D(filters, size, strides, "same", use_bias=False)(x))

    image = keras.Input((100, 77, 3))
    x = layers.MaxPooling2D(3, 2, "same")(layers.ReLU()(conv_bn(image, 64, 7, 2)))
    for filters in [64] * 3 + [128] * 4 + [256] * 6 + [512] * 3:
        strides = 1 if filters == x.shape[-1] else 2
        main = conv_bn(layers.ReLU()(conv_bn(x, filters, 3, strides)), filters, 3, 1)
        x = layers.ReLU()(layers.Add()([main, x if strides == 1 else conv_bn(x, filters, 1, strides)]))
    return keras.Model(image, layers.Dense(10, "softmax")(layers.GlobalAveragePooling2D()(x)))


# Table 1 of Szegedy et al. 2015.
GOOGLENET = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}


def inception_v1():
    def same(x, filters, size, strides=1):
        return conv(filters, size, strides, padding="same")(x)

    def pool(x, strides=2):
        return layers.MaxPooling2D(3, strides, "same")(x)

    image, heads = keras.Input((130, 141, 3)), []
    x = pool(lrn(same(same(lrn(pool(same(image, 64, 7, 2))), 64, 1), 192, 3)))
    for name, (a, b, c, d, e, f) in GOOGLENET.items():
        towers = [same(x, a, 1), same(same(x, b, 1), c, 3), same(same(x, d, 1), e, 5), same(pool(x, 1), f, 1)]
        x = layers.Concatenate()(towers)
        if name in ("4a", "4d"):
            y = layers.Flatten()(same(layers.AveragePooling2D(5, 3)(x), 128, 1))
            heads.append(layers.Dense(1000, "softmax")(layers.Dropout(0.7)(layers.Dense(1024, "relu")(y))))
        if name in ("3b", "4e"):
            x = pool(x)
    scores = layers.Dense(1000, "softmax")(layers.Dropout(0.4)(layers.GlobalAveragePooling2D()(x)))
    return keras.Model(image, [scores, *heads])


# Figure 5 of Ioffe and Szegedy 2015. A module without a 1×1 tower has stride 2 and passes its pool through.
BN_INCEPTION = [
    (64, 64, 64, 64, 96, 32),
    (64, 64, 96, 64, 96, 64),
    (0, 128, 160, 64, 96, 0),
    (224, 64, 96, 96, 128, 128),
    (192, 96, 128, 96, 128, 128),
    (160, 128, 160, 128, 160, 128),
    (96, 128, 192, 160, 192, 128),
    (0, 128, 192, 192, 256, 0),
    (352, 192, 320, 160, 224, 128),
    (352, 192, 320, 192, 224, 128),
]


def inception_v2():
    def unit(x, filters, size, strides=1):
        return layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(filters, size, strides, "same")(x)))

    image = keras.Input((100, 77, 3))
    x = layers.MaxPooling2D(3, 2, "same")(unit(image, 64, 7, 2))
    x = layers.MaxPooling2D(3, 2, "same")(unit(unit(x, 64, 1), 192, 3))
    for number, (a, b, c, d, e, f) in enumerate(BN_INCEPTION, 1):
        strides = 1 if a else 2
        pooled = (layers.AveragePooling2D if a and number < 10 else layers.MaxPooling2D)(3, strides, "same")(x)
        middle = [unit(unit(x, b, 1), c, 3, strides), unit(unit(unit(x, d, 1), e, 3), e, 3, strides)]
        x = layers.Concatenate()([unit(x, a, 1), *middle, unit(pooled, f, 1)] if a else [*middle, pooled])
    return keras.Model(image, layers.Dense(1000, "softmax")(layers.GlobalAveragePooling2D()(x)))
