"""The built-in models' layers in JAX."""

import jax
import jax.numpy as jnp

from fedreg.protocol import Array, Context, Tensors
from fedreg_standard import layers, models


class Sequential(layers.Sequential):
    def apply(
        self, ctx: Context, weights: Tensors, batch: Tensors, training: bool
    ) -> tuple[Array, Tensors]:
        x = batch["x"].reshape(-1, *layers.image_shape(ctx.data))
        convolve = _convolve_by_patches if ctx.device == "cpu" else _convolve
        for index, layer in enumerate(self.layers(ctx.data)):
            match layer:
                case layers.Dense(name):
                    x = x.reshape(len(x), -1) @ weights[f"{name}/kernel"] + weights[f"{name}/bias"]
                case layers.Conv(name):
                    x = convolve(x, weights[f"{name}/kernel"]) + weights[f"{name}/bias"]
                case layers.MaxPool():
                    x = _max_pool(x)
                case layers.Relu():
                    x = jax.nn.relu(x)
                case layers.Dropout(rate) if training:
                    seed = batch["seed"].astype(jnp.uint32)
                    key = jax.random.wrap_key_data(seed, impl="threefry2x32")
                    kept = jax.random.bernoulli(jax.random.fold_in(key, index), 1 - rate, x.shape)
                    x = jnp.where(kept, x / (1 - rate), 0)
        return x, {}


class Linear(Sequential, models.Linear): ...


class MLP(Sequential, models.MLP): ...


class CNN(Sequential, models.CNN): ...


class LeNet(Sequential, models.LeNet): ...


def _convolve(x: Array, kernel: Array) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=layout)


def _convolve_by_patches(x: Array, kernel: Array) -> Array:
    """The same as one matrix product, which on a CPU is faster and stays so inside a loop."""
    size, _, _, filters = kernel.shape
    count, height, width = len(x), x.shape[1] - size + 1, x.shape[2] - size + 1
    windows = [x[:, i : i + height, j : j + width] for i in range(size) for j in range(size)]
    patches = jnp.concatenate(windows, axis=-1).reshape(count * height * width, -1)
    return (patches @ kernel.reshape(-1, filters)).reshape(count, height, width, filters)


def _max_pool(x: Array) -> Array:
    # The gradient of `reduce_window` is far slower on a CPU than that of a reshape and a maximum.
    count, height, width = len(x), x.shape[1] // 2, x.shape[2] // 2
    return x[:, : 2 * height, : 2 * width].reshape(count, height, 2, width, 2, -1).max(axis=(2, 4))
