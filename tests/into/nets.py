"""One small network as a Keras user and a PyTorch user would each write it."""


def in_keras(classes=3):
    import keras
    from keras import layers

    image = keras.Input((12, 10, 3))
    x = layers.Conv2D(6, 3, strides=2)(layers.ZeroPadding2D(1)(image))
    x = layers.ReLU()(layers.BatchNormalization(scale=False)(x))
    left = layers.Conv2D(3, 1, activation="relu")(x)
    right = layers.Conv2D(3, 1, activation="relu")(x)
    x = layers.Add()([x, layers.Concatenate()([left, layers.DepthwiseConv2D(3, padding="same")(right)])])
    x = layers.BatchNormalization(center=False)(layers.Flatten()(x))
    x = layers.Dense(8, activation="tanh")(x)
    return keras.Model(image, layers.Dense(classes, activation="softmax")(x))


def in_torch(num_classes=3):
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Sequential(nn.Linear(180, 8), nn.Tanh(), nn.Dropout(0.3), nn.Linear(8, num_classes))
            self.right = nn.Sequential(nn.Conv2d(6, 3, 1), nn.ReLU(), nn.Conv2d(3, 3, 3, padding=1, groups=3))
            self.left = nn.Conv2d(6, 3, 1)
            self.stem = nn.Sequential(nn.Conv2d(3, 6, 3, 2, 1, bias=False), nn.BatchNorm2d(6), nn.ReLU(inplace=True))
            self.pool = nn.AdaptiveAvgPool2d((6, 5))
            self.norm = nn.BatchNorm1d(180)
            self.spare = nn.Linear(2, 2)

        def forward(self, x):
            x = self.stem(x)
            right = self.right(x)
            x = torch.cat([self.left(x).relu(), right], 1) + x
            return self.head(self.norm(self.pool(x).flatten(1)))

    return Net()


def twice():
    from torch import nn

    layer = nn.Linear(4, 4)
    return nn.Sequential(layer, nn.Tanh(), layer)


def without_bias():
    from torch import nn

    return nn.Sequential(nn.Linear(4, 4, bias=False), nn.Tanh(), nn.Linear(4, 4))


def flat():
    from torch import nn

    return nn.Sequential(nn.Conv2d(3, 2, 1), nn.Flatten())


def bare_norm():
    from torch import nn

    return nn.Sequential(nn.BatchNorm1d(4, eps=1e-2, affine=False), nn.Linear(4, 4))


def tutorial():
    """As PyTorch's examples have it: the ReLU after the pool, and a log-softmax."""
    from torch import nn

    return nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(24, 3), nn.LogSoftmax(1)
    )


def without_input():
    import keras

    return keras.Sequential([keras.layers.Dense(4, "tanh"), keras.layers.Dense(4)])


def subclassed():
    import keras

    class Pair(keras.Model):
        def __init__(self):
            super().__init__()
            self.first, self.second = keras.layers.Dense(4, "tanh"), keras.layers.Dense(4)

        def call(self, x):
            return self.second(self.first(x))

    return Pair()


def lazy():
    from torch import nn

    return nn.Sequential(nn.LazyLinear(4), nn.Tanh(), nn.LazyLinear(4))
