"""The built-in models' layers in TensorFlow."""

from collections.abc import Sequence

import tensorflow as tf

from fedreg.protocol import Array, Context, Tensors
from fedreg_standard import layers as declared


class Layered(declared.Layered):
    def run(
        self,
        ctx: Context,
        layers: Sequence[declared.Layer],
        weights: Tensors,
        x: Array,
        seed: Array = None,
    ) -> Array:
        for index, layer in enumerate(layers):
            match layer:
                case declared.Dense(name):
                    kernel = weights[f"{name}/kernel"]
                    x = _reshape(x, (kernel.shape[0],))
                    x = tf.nn.bias_add(x @ kernel, weights[f"{name}/bias"])
                case declared.Conv(name, _, _, stride, padding):
                    sides = [[0, 0], [padding] * 2, [padding] * 2, [0, 0]] if padding else "VALID"
                    x = tf.nn.conv2d(x, weights[f"{name}/kernel"], stride, sides)
                    x = tf.nn.bias_add(x, weights[f"{name}/bias"])
                case declared.MaxPool():
                    x = tf.nn.max_pool2d(x, ksize=2, strides=2, padding="VALID")
                case declared.Relu(leak):
                    x = tf.nn.leaky_relu(x, leak) if leak else tf.nn.relu(x)
                case declared.Sigmoid():
                    x = tf.sigmoid(x)
                case declared.Reshape(shape):
                    x = _reshape(x, shape)
                case declared.Unfold():
                    x = tf.nn.depth_to_space(x, 2)
                case declared.Dropout(rate) if seed is not None:
                    key = tf.cast(seed, tf.int64) + index * 2**32
                    kept = tf.random.stateless_uniform(tf.shape(x), key) >= rate
                    x = tf.where(kept, x / (1 - rate), 0.0)
        return x


def _reshape(x: Array, shape: tuple[int, ...]) -> Array:
    return x if tuple(x.shape[1:]) == shape else tf.reshape(x, (-1, *shape))
