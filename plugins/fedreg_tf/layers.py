"""The built-in models' layers in TensorFlow."""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from fedreg.protocol import Array, Context, Tensors
from fedreg_standard.models import in_framework
from fedreg_standard.models import layers as declared
from fedreg_tf import dropout, graphs


class TensorFlowLayers(declared.Layered):
    has_usual_loss = True

    def run(
        self,
        ctx: Context,
        layers: Sequence[declared.Layer],
        weights: Tensors,
        x: Array,
        seed: Array = None,
    ) -> Array:
        def product(multiply: Callable[[Array, Array], Array], x: Array, kernel: Array) -> Array:
            if ctx.precision != "bfloat16":
                return multiply(x, kernel)
            return tf.cast(multiply(tf.cast(x, tf.bfloat16), tf.cast(kernel, tf.bfloat16)), x.dtype)

        for index, layer in enumerate(layers):
            match layer:
                case declared.Dense(name):
                    kernel = weights[f"{name}/kernel"]
                    x = _reshape(x, (kernel.shape[0],))
                    x = tf.nn.bias_add(product(tf.matmul, x, kernel), weights[f"{name}/bias"])
                case declared.Conv(name, _, _, stride, padding, has_bias):
                    convolve = functools.partial(_convolve, stride=stride, padding=padding)
                    x = product(convolve, x, weights[f"{name}/kernel"])
                    x = tf.nn.bias_add(x, weights[f"{name}/bias"]) if has_bias else x
                case declared.MaxPool():
                    x = tf.nn.max_pool2d(x, ksize=2, strides=2, padding="VALID")
                case declared.Relu(leak):
                    x = tf.nn.leaky_relu(x, leak) if leak else tf.nn.relu(x)
                case declared.Sigmoid():
                    x = tf.sigmoid(x)
                case declared.Reshape(shape):
                    x = _reshape(x, shape)
                case declared.DepthToSpace():
                    x = tf.nn.depth_to_space(x, 2)
                case declared.Dropout(rate) if seed is not None:
                    kept = dropout.uniform(x, seed, index, ctx.device) >= rate
                    x = tf.where(kept, x / (1 - rate), 0.0)
                case declared.Lstm(name):
                    own = (weights[f"{name}/{each}"] for each in declared.LSTM_WEIGHTS)
                    x = _lstm(functools.partial(product, tf.matmul), x, *own)
                case _:
                    x = self.run_portably(ctx, layer, weights, x)
        return x

    def loss(self, ctx: Context, outputs: Array, batch: Tensors) -> Array:
        if not ctx.data.classes or ctx.data.has_token_labels:
            return super().loss(ctx, outputs, batch)
        # The default loss, as one operation: a small step's time goes mostly to dispatching them.
        operation = tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits
        return operation(features=outputs, labels=batch["y"])[0]


MODELS = in_framework(TensorFlowLayers)


def _convolve(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    sides = [[0, 0], [padding] * 2, [padding] * 2, [0, 0]]
    if not graphs.is_vectorizing.get():
        return tf.nn.conv2d(x, kernel, stride, sides if padding else "VALID")
    # With a kernel for each client only a matrix product of the patches can be vectorized.
    x, size = tf.pad(x, sides) if padding else x, kernel.shape[0]
    height, width = x.shape[1] - size + 1, x.shape[2] - size + 1
    places = [(i, j) for i in range(size) for j in range(size)]
    patches = tf.concat(
        [x[:, i : i + height : stride, j : j + width : stride] for i, j in places], 3
    )
    products = tf.reshape(patches, (-1, patches.shape[3])) @ tf.reshape(
        kernel, (patches.shape[3], -1)
    )
    return tf.reshape(products, (-1, *patches.shape[1:3], kernel.shape[3]))


def _lstm(
    multiply: Callable[[Array, Array], Array],
    x: Array,
    kernel: Array,
    recurrent: Array,
    bias: Array,
) -> Array:
    def step(before: tuple[Array, Array], inputs: Array) -> tuple[Array, Array]:
        gates = tf.split(inputs + multiply(before[0], recurrent), 4, axis=1)
        return declared.lstm_step(tf, tf.sigmoid, gates, before[1])

    inputs = multiply(tf.transpose(x, (1, 0, 2)), kernel) + bias
    zeros = tf.zeros_like(inputs[0, :, : recurrent.shape[0]])
    states, _ = tf.scan(step, inputs, (zeros, zeros), parallel_iterations=1)
    return tf.transpose(states, (1, 0, 2))


def _reshape(x: Array, shape: tuple[int, ...]) -> Array:
    return x if tuple(x.shape[1:]) == shape else tf.reshape(x, (-1, *shape))
