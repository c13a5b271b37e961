"""Small calibrated networks for the tests of verification."""

from collections import OrderedDict

from tests.calibration import calibrate_keras, calibrate_torch

SHAPE = (3, 12, 12)


def keras_net(keras, size=12, classes=7):
    """For Keras 3 or Keras 2. It has a nested model, fused activations, and a flatten whose order matters."""
    layers = keras.layers
    inner = [layers.DepthwiseConv2D(3, name="depthwise"), layers.BatchNormalization(momentum=0.8, name="norm")]
    y = given = keras.Input((size, size, 3))
    y = layers.Conv2D(6, 3, 2, "same", activation="relu", name="first")(y)
    y = keras.Sequential([*inner, layers.Dropout(0.4)], name="inner")(y)
    y = layers.AveragePooling2D(3, 1, "same", name="pool")(layers.Conv2D(5, 1, activation="tanh", name="second")(y))
    y = (layers.Flatten() if size else layers.GlobalMaxPooling2D())(y)
    model = keras.Model(given, layers.Dense(classes, activation="softmax", name="head")(y), name="small")
    return calibrate_keras(model) if keras.__name__ == "keras" else model


def torch_net():
    from torch import nn

    layers = OrderedDict(first=nn.Conv2d(3, 6, 3, 2, 1), norm=nn.BatchNorm2d(6), act=nn.ReLU(inplace=True))
    layers |= {"second": nn.Conv2d(6, 5, 3), "pool": nn.MaxPool2d(2), "flat": nn.Flatten(), "drop": nn.Dropout(0.4)}
    return calibrate_torch(nn.Sequential(OrderedDict(layers, head=nn.Linear(20, 7))), SHAPE).eval()
