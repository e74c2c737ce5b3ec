"""The built-in models' layers in TensorFlow."""

import tensorflow as tf

from fedreg.protocol import Array, Context, Tensors
from fedreg_standard import layers, models


class Sequential(layers.Sequential):
    def apply(
        self, ctx: Context, weights: Tensors, batch: Tensors, training: bool
    ) -> tuple[Array, Tensors]:
        x = tf.reshape(batch["x"], (-1, *layers.image_shape(ctx.data)))
        for index, layer in enumerate(self.layers(ctx.data)):
            match layer:
                case layers.Dense(name):
                    kernel = weights[f"{name}/kernel"]
                    x = x if len(x.shape) == 2 else tf.reshape(x, (-1, kernel.shape[0]))
                    x = tf.nn.bias_add(x @ kernel, weights[f"{name}/bias"])
                case layers.Conv(name):
                    x = tf.nn.conv2d(x, weights[f"{name}/kernel"], strides=1, padding="VALID")
                    x = tf.nn.bias_add(x, weights[f"{name}/bias"])
                case layers.MaxPool():
                    x = tf.nn.max_pool2d(x, ksize=2, strides=2, padding="VALID")
                case layers.Relu():
                    x = tf.nn.relu(x)
                case layers.Dropout(rate) if training:
                    seed = tf.cast(batch["seed"], tf.int64) + index * 2**32
                    kept = tf.random.stateless_uniform(tf.shape(x), seed) >= rate
                    x = tf.where(kept, x / (1 - rate), 0.0)
        return x, {}

    def loss(self, ctx: Context, outputs: Array, batch: Tensors) -> Array:
        # The default loss, as one operation: a small step's time goes mostly to dispatching them.
        return tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(features=outputs, labels=batch["y"])[
            0
        ]


class Linear(Sequential, models.Linear): ...


class MLP(Sequential, models.MLP): ...


class CNN(Sequential, models.CNN): ...


class LeNet(Sequential, models.LeNet): ...
