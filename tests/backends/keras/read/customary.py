"""Small models, built in the ways that tutorials and notebooks build them. Each takes `keras` or `tf_keras`."""


def backbone(keras, shape=(16, 16, 3)):
    L, x = keras.layers, keras.Input(shape)
    y = L.ReLU(6.0)(L.BatchNormalization()(L.Conv2D(4, 3, 2, use_bias=False)(L.ZeroPadding2D(((0, 1), (0, 1)))(x))))
    z = L.Activation("swish")(L.BatchNormalization()(L.DepthwiseConv2D(3, padding="same")(y)))
    gate = L.Conv2D(4, 1, activation="sigmoid")(L.Reshape((1, 1, 4))(L.GlobalAveragePooling2D()(z)))
    z = L.Dropout(0.1, noise_shape=(None, 1, 1, 1))(L.Conv2D(4, 1)(L.multiply([z, gate])))
    return keras.Model(x, L.BatchNormalization()(L.add([y, z])))


def augmentation(keras):
    L = keras.layers
    return keras.Sequential([L.RandomFlip("horizontal"), L.RandomRotation(0.1), L.RandomZoom(0.1, seed=1)])


def transfer_learning(keras):
    L, base, x = keras.layers, backbone(keras), keras.Input((16, 16, 3))
    for layer in base.layers[:6]:
        layer.trainable = False
    y = keras.applications.mobilenet_v2.preprocess_input(augmentation(keras)(x))
    y = L.Dropout(0.2)(L.GlobalAveragePooling2D()(base(y, training=False)))
    return keras.Model(x, L.Dense(3, "softmax", kernel_regularizer=keras.regularizers.l2(0.01))(y))


def caffe_preprocessing(keras):
    x = keras.Input((16, 16, 3))
    return keras.Model(x, backbone(keras)(keras.applications.resnet50.preprocess_input(x)))


def frozen_base_in_a_sequential(keras):
    L, base = keras.layers, backbone(keras, (None, None, 3))
    base.trainable = False
    sizing = keras.Sequential([L.Resizing(12, 12), L.Rescaling(0.5)])
    net = keras.Sequential([sizing, augmentation(keras), base, L.Flatten(), L.BatchNormalization(), L.Dense(3)])
    net.build((3, 16, 16, 3))
    return net


def sequentials_in_a_sequential(keras):
    L = keras.layers
    features = keras.Sequential([backbone(keras), L.GlobalAveragePooling2D()])
    head = keras.Sequential([keras.Input((4,)), L.Dense(5, "relu"), L.Dense(2, "softmax", use_bias=False)])
    return keras.Sequential([keras.Input((16, 16, 3)), features, head])


def two_heads_on_a_base(keras):
    L, base = keras.layers, backbone(keras)
    y = L.Concatenate()([L.GlobalMaxPooling2D()(base.output), L.GlobalAveragePooling2D()(base.layers[4].output)])
    return keras.Model(base.input, [L.Dense(1, name="age")(y), L.Dense(2, "sigmoid", name="kind")(y)])


def u_net(keras):
    L, base, x = keras.layers, backbone(keras, (None, None, 3)), keras.Input((16, 16, 3))
    skip, y = keras.Model(base.input, [base.layers[4].output, base.output])(x)
    up = keras.Sequential([L.Conv2DTranspose(4, 3, 2, "same"), L.BatchNormalization(), L.SpatialDropout2D(0.1)])
    y = L.concatenate([up(L.MaxPooling2D()(y)), skip])
    y = L.Cropping2D(1)(L.UpSampling2D(interpolation="bilinear")(y))
    return keras.Model(x, L.Conv2D(3, 1, activation="softmax", kernel_initializer="he_normal")(y))


def generator(keras):
    L = keras.layers
    seed = [keras.Input((5,)), L.Dense(32, use_bias=False), L.BatchNormalization(momentum=0.8), L.LeakyReLU(0.2)]
    image = [L.Conv2DTranspose(3, 4, 2, "same"), L.LeakyReLU(), L.Conv2DTranspose(3, 5, 2, "same", activation="tanh")]
    return keras.Sequential([*seed, L.Reshape((4, 4, 2)), *image])


def autoencoder(keras):
    L, x = keras.layers, keras.Input((16, 16, 3))
    encoder = keras.Sequential(
        [L.GaussianNoise(0.1), L.Conv2D(2, 3, 2, "same", activation="elu"), L.Flatten(), L.Dense(5)]
    )
    return keras.Model(x, generator(keras)(encoder(x)))


def siamese(keras):
    L, tower = keras.layers, backbone(keras)
    pair = [keras.Input((16, 16, 3)) for _ in range(2)]
    left, right = (L.Flatten()(tower(x)) for x in pair)
    return keras.Model(pair, [L.Dense(1)(abs(left - right)), L.Dot(1, normalize=True)([left, right])])


def signal(keras):
    L = keras.layers
    convolutions = [L.Conv1D(4, 5, padding="causal", activation="selu"), L.SeparableConv1D(3, 4, padding="same")]
    middle = [L.LayerNormalization(), L.PReLU(), L.AveragePooling1D(2), L.SpatialDropout1D(0.1)]
    head = [L.TimeDistributed(L.Dense(2)), L.Flatten(), L.Dense(2, kernel_constraint=keras.constraints.MaxNorm(3))]
    return keras.Sequential([keras.Input((20,)), L.Reshape((20, 1)), *convolutions, *middle, *head])


def video(keras):
    L = keras.layers
    frames = [keras.Input((3, 16, 16, 3)), L.TimeDistributed(backbone(keras))]
    return keras.Sequential([*frames, L.Conv3D(2, 2), L.MaxPooling3D((1, 2, 2)), L.GlobalAveragePooling3D()])


def transformer_block(keras):
    L, x = keras.layers, keras.Input((8, 8, 1))
    y = L.Reshape((-1, 4))(L.Conv2D(4, 4, 4)(x))
    y = L.LayerNormalization(epsilon=1e-6)(y + L.MultiHeadAttention(2, 3)(y, y))
    return keras.Model(x, L.GlobalAveragePooling1D()(L.Dense(3, keras.activations.gelu)(y)))


def layers_of_another_model(keras):
    L, stock = keras.layers, generator(keras)
    return keras.Sequential([keras.Input((5,)), *stock.layers[:-1], L.Flatten(), L.Dense(2)])


def half_of_an_autoencoder(keras):
    whole, code = autoencoder(keras), keras.Input((5,))
    y = whole.layers[-1](code)
    for layer in backbone(keras).layers[1:4]:
        y = layer(y)
    return keras.Model([code], [y])


def adversaries(keras):
    maker, judge, seed = generator(keras), backbone(keras), keras.Input((5,))
    judge(keras.Input((16, 16, 3)))
    judge.trainable = False
    image = maker(seed)
    return keras.Model(seed, [judge(image), image])


MODELS = (
    transfer_learning, caffe_preprocessing, frozen_base_in_a_sequential, sequentials_in_a_sequential,
    two_heads_on_a_base, u_net, generator, autoencoder, siamese, signal, video, transformer_block,
    layers_of_another_model, half_of_an_autoencoder, adversaries,
)  # fmt: skip


def compiled(keras, net):
    """The model with an optimizer's state, and with a loss and a metric that only its author's code defines."""

    def own_loss(truth, guess):
        return (truth - guess) ** 2

    optimizer = keras.optimizers.Adam()
    net.compile(optimizer, own_loss, metrics=[own_loss, keras.metrics.MeanAbsoluteError()][: len(net.outputs)])
    optimizer.build(net.trainable_variables)
    return net
