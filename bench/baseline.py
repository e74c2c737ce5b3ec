"""FedAvg as one would first write it in JAX: one jitted step, driven from Python, client by client.

It is not slowed on purpose. Its data is on the device, it compiles once, it doesn't wait between
steps, and it skips the metrics and the finiteness checks that fedreg pays for.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bench.workloads import CLIENTS, OPTIONS


def convolve(x, kernel):
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=layout)


def max_pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


class Baseline:
    def __init__(self, dataset, weights, *, shuffle=True, convolve=convolve, max_pool=max_pool):
        examples, self._test = dataset.train, dataset.test
        self.weights = jax.device_put(weights)
        self._convolve, self._max_pool = convolve, max_pool
        self._data = jax.device_put((examples.columns["x"], examples.columns["y"]))
        self._rows = [
            np.flatnonzero(examples.clients == c).astype(np.int32) for c in range(CLIENTS)
        ]
        self._order = np.random.default_rng(0).permutation if shuffle else np.asarray
        self._step = jax.jit(self._sgd)
        self._add = jax.jit(lambda a, b, share: jax.tree.map(lambda a, b: a + share * b, a, b))

    def round(self, cohort):
        size = OPTIONS["batch_size"]
        examples = sum(len(self._rows[client]) for client in cohort)
        mean = jax.tree.map(jnp.zeros_like, self.weights)
        for client in cohort:
            rows, weights = self._order(self._rows[client]), self.weights
            for batch in np.pad(rows, (0, -len(rows) % size), constant_values=-1).reshape(-1, size):
                weights = self._step(weights, *self._data, batch)
            mean = self._add(mean, weights, np.float32(len(rows) / examples))
        self.weights = jax.block_until_ready(mean)

    def accuracy(self):
        x, y = self._test.columns["x"], self._test.columns["y"]
        logits = [self._logits(self.weights, part) for part in np.array_split(x, 50)]
        return float((np.concatenate(logits).argmax(axis=1) == y).mean())

    def _logits(self, weights, pixels):
        x = pixels[..., None].astype(jnp.float32) / 255
        if "conv0/kernel" in weights:
            for name in ("conv0", "conv1"):
                x = jax.nn.relu(
                    self._convolve(x, weights[f"{name}/kernel"]) + weights[f"{name}/bias"]
                )
            x = self._max_pool(x)
        x = x.reshape(len(x), -1)
        for index in range(sum(name.startswith("dense") for name in weights) // 2):
            x = jax.nn.relu(x) if index else x
            x = x @ weights[f"dense{index}/kernel"] + weights[f"dense{index}/bias"]
        return x

    def _sgd(self, weights, x, y, rows):
        def loss(weights):
            log_chances = jax.nn.log_softmax(self._logits(weights, x[rows]))
            losses = -jnp.sum(log_chances * jax.nn.one_hot(y[rows], 10), axis=1)
            return jnp.mean(losses, where=rows >= 0)

        gradients = jax.grad(loss)(weights)
        return jax.tree.map(lambda w, g: w - OPTIONS["client_lr"] * g, weights, gradients)
