"""The built-in models' layers in JAX."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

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
        convolve = _convolve_by_patches if ctx.device == "cpu" else _convolve
        for index, layer in enumerate(layers):
            match layer:
                case declared.Dense(name):
                    x = x.reshape(len(x), -1) @ weights[f"{name}/kernel"] + weights[f"{name}/bias"]
                case declared.Conv(name, _, _, stride, padding):
                    x = jnp.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
                    x = convolve(x, weights[f"{name}/kernel"], stride) + weights[f"{name}/bias"]
                case declared.MaxPool():
                    x = _max_pool(x)
                case declared.Relu(leak):
                    x = jnp.where(x > 0, x, leak * x) if leak else jax.nn.relu(x)
                case declared.Sigmoid():
                    x = jax.nn.sigmoid(x)
                case declared.Reshape(shape):
                    x = x.reshape(-1, *shape)
                case declared.Unfold():
                    count, height, width, _ = x.shape
                    squares = x.reshape(count, height, width, 2, 2, -1).swapaxes(2, 3)
                    x = squares.reshape(count, 2 * height, 2 * width, -1)
                case declared.Dropout(rate) if seed is not None:
                    key = jax.random.fold_in(key_of(seed), index)
                    kept = jax.random.bernoulli(key, 1 - rate, x.shape)
                    x = jnp.where(kept, x / (1 - rate), 0)
        return x


def key_of(seed: Array) -> Array:
    """Return a batch's seed as a key."""
    return jax.random.wrap_key_data(seed.astype(jnp.uint32), impl="threefry2x32")


def _convolve(x: Array, kernel: Array, stride: int = 1) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "VALID", dimension_numbers=layout)


def _convolve_by_patches(x: Array, kernel: Array, stride: int = 1) -> Array:
    """The same as one matrix product, which on a CPU is faster and stays so inside a loop."""
    size, _, _, filters = kernel.shape
    count, height, width = len(x), x.shape[1] - size + 1, x.shape[2] - size + 1
    windows = [
        jax.lax.slice(
            x, (0, i, j, 0), (count, i + height, j + width, x.shape[3]), (1, stride, stride, 1)
        )
        for i in range(size)
        for j in range(size)
    ]
    patches = jnp.concatenate(windows, axis=-1)
    products = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, filters)
    return products.reshape(*patches.shape[:-1], filters)


def _max_pool(x: Array) -> Array:
    # The gradient of `reduce_window` is far slower on a CPU than that of a reshape and a maximum.
    count, height, width = len(x), x.shape[1] // 2, x.shape[2] // 2
    return x[:, : 2 * height, : 2 * width].reshape(count, height, 2, width, 2, -1).max(axis=(2, 4))
