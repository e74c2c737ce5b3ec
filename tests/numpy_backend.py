"""A back end in NumPy, on the public names alone.

It compiles nothing and starts at once, so the tests of the harness use it too.
"""

import math

import numpy as np

import fedreg
from fedreg import tree
from fedreg.engine import Backend, EagerEngine
from fedreg.protocol import Model
from fedreg_standard import LocalSGD

TINY = 1e-20
NARROWER = {np.dtype(np.float64): np.float32, np.dtype(np.int64): np.int32}


class Xp:
    """NumPy in 32 bits. A complex array, which carries a derivative, stays complex."""

    def __getattr__(self, name):
        return getattr(np, name)

    def asarray(self, value, dtype=None):
        array = np.asarray(value, dtype)
        return array.astype(NARROWER.get(array.dtype, array.dtype), copy=False)

    def astype(self, value, dtype):
        return value if np.iscomplexobj(value) else np.asarray(value).astype(dtype)

    def zeros(self, shape, dtype=np.float32):
        return np.zeros(shape, dtype)

    def svd(self, x):
        return np.linalg.svd(x, full_matrices=False)

    def vmap(self, function):
        return lambda *stacked: tree.by_rows(function, stacked, np.stack)

    def ones(self, shape, dtype=np.float32):
        return np.ones(shape, dtype)


class NumpyBackend(Backend):
    xp = Xp()

    def __init__(self, device, owns_process):
        if device == "gpu":
            raise fedreg.InputError("NumPy finds no GPU.")
        self.device = "cpu"

    def describe(self):
        return {"device_name": "cpu", "precision": "float32", "versions": {"numpy": np.__version__}}

    def put(self, arrays):
        return tree.map(self.xp.asarray, arrays)

    def grad(self, function, at):
        """By complex steps: the imaginary part of f(x + ih), over h. It suits tiny models only."""
        gradients = {name: np.zeros(np.shape(value), np.float32) for name, value in at.items()}
        for name, value in at.items():
            for place in np.ndindex(np.shape(value)):
                nudged = np.array(value, np.complex128)
                nudged[place] += TINY * 1j
                gradients[name][place] = np.imag(function({**at, name: nudged})[0]) / TINY
        return gradients, function(at)[1]

    def add_rows(self, table, rows, values):
        added = np.array(table)
        np.add.at(added, rows, values)
        return added

    def eagerly(self):
        return np.errstate(all="ignore")

    def engine(self, program, examples, phases, execution):
        return EagerEngine(self, program, examples, phases, execution)


class Linear(Model):
    """Softmax regression, from the same initial weights as the built-in one."""

    task_kinds = ("classification", "regression")

    def init(self, data, rng):
        shape = math.prod(data.input_shape), data.outputs
        limit = math.sqrt(6 / sum(shape))
        return {
            "dense0/kernel": rng.uniform(-limit, limit, shape),
            "dense0/bias": np.zeros(shape[1]),
        }

    def apply(self, ctx, weights, batch, training):
        x = batch["x"].reshape(len(batch["x"]), -1)
        return x @ weights["dense0/kernel"] + weights["dense0/bias"], {}

    def gradients(self, ctx, weights, trained, batch):
        if not ctx.data.classes:
            return super().gradients(ctx, weights, trained, batch)
        weights = {**weights, **trained}
        logits, _ = self.apply(ctx, weights, batch, True)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        error = odds / odds.sum(axis=1, keepdims=True) - np.eye(ctx.data.classes)[batch["y"]]
        error = (error * batch["mask"][:, None] / batch["mask"].sum()).astype(np.float32)
        x = batch["x"].reshape(len(error), -1)
        both = {"dense0/kernel": x.T @ error, "dense0/bias": error.sum(axis=0)}
        return {name: both[name] for name in trained}, self.forward(ctx, weights, batch, True)[1]


@fedreg.hookimpl
def fedreg_backends():
    return [fedreg.BackendEntry("numpy", NumpyBackend, requires=("numpy",))]


@fedreg.hookimpl
def fedreg_client_updates():
    return [fedreg.Entry("local-sgd", LocalSGD, backend="numpy")]


@fedreg.hookimpl
def fedreg_models():
    return [fedreg.Entry("linear", Linear, backend="numpy")]
