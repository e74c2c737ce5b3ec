"""The built-in models' layers in JAX."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from fedreg.protocol import Array, Context, Tensors
from fedreg_jax import convolution
from fedreg_standard.models import in_framework
from fedreg_standard.models import layers as declared


class JaxLayers(declared.Layered):
    def run(
        self,
        ctx: Context,
        layers: Sequence[declared.Layer],
        weights: Tensors,
        x: Array,
        seed: Array = None,
    ) -> Array:
        form = convolution.form.get()
        convolve = _convolve if form == "native" else convolution.convolve
        pooling = _pooling_convolutions(layers) if form == "fused" else set()
        for index, layer in enumerate(layers):
            match layer:
                case declared.Dense(name):
                    kernel, bias = weights[f"{name}/kernel"], weights[f"{name}/bias"]
                    x = x.reshape(len(x), -1) @ kernel + bias
                case declared.Conv(name, _, _, stride, padding):
                    x = jnp.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
                    kernel, bias = weights[f"{name}/kernel"], weights.get(f"{name}/bias", 0)
                    if index in pooling:
                        x = convolution.convolve_and_pool(x, kernel) + bias
                    else:
                        x = convolve(x, kernel, stride) + bias
                case declared.MaxPool() if index - 1 not in pooling:
                    x = _max_pool(x)
                case declared.Relu(leak):
                    x = jnp.where(x > 0, x, leak * x) if leak else jax.nn.relu(x)
                case declared.Sigmoid():
                    x = jax.nn.sigmoid(x)
                case declared.Reshape(shape):
                    x = x.reshape(-1, *shape)
                case declared.DepthToSpace():
                    count, height, width, _ = x.shape
                    squares = x.reshape(count, height, width, 2, 2, -1).swapaxes(2, 3)
                    x = squares.reshape(count, 2 * height, 2 * width, -1)
                case declared.Dropout(rate) if seed is not None:
                    key = jax.random.fold_in(key_of(seed), index)
                    kept = jax.random.bernoulli(key, 1 - rate, x.shape)
                    x = jnp.where(kept, x / (1 - rate), 0)
                case declared.Lstm(name):
                    x = _lstm(x, *(weights[f"{name}/{each}"] for each in declared.LSTM_WEIGHTS))
                case _:
                    x = self.run_portably(ctx, layer, weights, x)
        return x


MODELS = in_framework(JaxLayers)


def key_of(seed: Array) -> Array:
    """Return a batch's seed as a key."""
    return jax.random.wrap_key_data(seed.astype(jnp.uint32), impl="threefry2x32")


def _pooling_convolutions(layers: Sequence[declared.Layer]) -> set[int]:
    """Return the places of the convolutions that can do the next layer's pooling too."""
    return {
        index
        for index, (layer, after) in enumerate(itertools.pairwise(layers))
        if isinstance(layer, declared.Conv) and layer.stride == 1 and after == declared.MaxPool()
    }


def _convolve(x: Array, kernel: Array, stride: int) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "VALID", dimension_numbers=layout)


def _max_pool(x: Array) -> Array:
    square = (1, 2, 2, 1)
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, square, square, "VALID")


def _lstm(x: Array, kernel: Array, recurrent: Array, bias: Array) -> Array:
    def step(before: tuple[Array, Array], inputs: Array) -> tuple[tuple[Array, Array], Array]:
        gates = jnp.split(inputs + before[0] @ recurrent, 4, axis=1)
        after = declared.lstm_step(jnp, jax.nn.sigmoid, gates, before[1])
        return after, after[0]

    zeros = jnp.zeros((len(x), len(recurrent)), x.dtype)
    return jax.lax.scan(step, (zeros, zeros), x.swapaxes(0, 1) @ kernel + bias)[1].swapaxes(0, 1)
