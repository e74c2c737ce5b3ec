"""The workloads' models as a user writes them in Keras, with nothing of fedreg's in them."""

import keras
from keras import layers


def cnn():
    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(32, 3, activation="relu", name="conv0"),
            layers.Conv2D(64, 3, activation="relu", name="conv1"),
            layers.MaxPool2D(),
            layers.Flatten(),
            layers.Dense(128, "relu", name="dense0"),
            layers.Dense(10, name="dense1"),
        ]
    )


def resnet():
    def normed(x, name, width, size=3, stride=1):
        if stride > 1:  # "same" would pad only the far sides.
            x = layers.ZeroPadding2D(size // 2)(x)
        padding = "valid" if stride > 1 else "same"
        x = layers.Conv2D(width, size, stride, padding, use_bias=False, name=name)(x)
        return layers.GroupNormalization(2, epsilon=1e-5, name=f"{name}_norm")(x)

    images = keras.Input((28, 28, 1))
    x = layers.ReLU()(normed(images, "stem", 16))
    for block, (width, stride) in enumerate([(16, 1), (32, 2), (64, 2)]):
        y = layers.ReLU()(normed(x, f"block{block}a", width, stride=stride))
        y = normed(y, f"block{block}b", width)
        x = layers.ReLU()(
            y + (x if stride == 1 else normed(x, f"block{block}skip", width, 1, stride))
        )
    return keras.Model(images, layers.Dense(10, name="dense0")(layers.GlobalAvgPool2D()(x)))
