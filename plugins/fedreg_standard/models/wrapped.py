"""A network of a framework's own library, such as Keras or Flax, as a fedreg model."""

import functools
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import Array, Context, DataSpec, Forward, Kind, Model, Tensors

TINY = 1e-30


class Pass(NamedTuple):
    """What one call of a network gives."""

    outputs: Array
    statistics: Tensors
    penalty: Array = 0.0
    """What its regularizers add to the training loss."""
    tapped: Array = None
    """The input of the layer that was asked for."""


class Layer(NamedTuple):
    """One of a network's layers."""

    name: Hashable
    """What stands for it in a call of the network."""
    weights: Sequence[str]
    """Its own, without those of the layers inside it."""
    is_batch_norm: bool


class Network(ABC):
    """A network as a pure function of named weights."""

    input_shape: tuple[int, ...]
    weights: Mapping[str, NDArray[Any]]
    kinds: Mapping[str, Kind]
    notes: Sequence[str] = ()

    @abstractmethod
    def __call__(
        self, weights: Tensors, x: Array, seed: Array | None, tap: Hashable = None
    ) -> Pass:
        """Run it: for training if there is a seed. `tap` names a layer whose input is wanted."""

    @abstractmethod
    def layers(self) -> Sequence[Layer]:
        """Return the layers in the order in which they are called, a repeated one each time."""

    @abstractmethod
    def probe(self, x: NDArray[Any]) -> Any:
        """Return its outputs at the initial weights, now."""

    @abstractmethod
    def eagerly(self) -> AbstractContextManager[Any]:
        """Have the block compute values, even while a step is being traced."""

    @functools.cached_property
    def head(self) -> Layer | None:
        """The last layer that is called, of those that have weights to train.

        A module around it may use weights of its own after it. A scale or a bias then joins the
        head. A matrix is the true head, but is no layer, so then there is none.
        """
        trained = [name for name, kind in self.kinds.items() if kind == "trainable"]
        last = next((e for e in reversed(self.layers()) if set(e.weights) & set(trained)), None)
        if last is None:
            return None
        inner = last.weights[0].rpartition("/")[0]
        around = [name for name in trained if inner.startswith(name[: name.rfind("/") + 1])]
        later = [n for n in around if n not in last.weights and not self._feeds(n, last)]
        if any(self.weights[name].ndim > 1 for name in later):
            return None
        return last._replace(weights=[*last.weights, *later])

    def _feeds(self, name: str, layer: Layer) -> bool:
        """Return whether a layer's input depends on a weight."""
        x, old = probe_inputs(self.input_shape), self.weights[name]
        nudged = (old + np.random.default_rng(0).random(old.shape)).astype(old.dtype)
        with self.eagerly():
            inputs = [
                self({**self.weights, name: w}, x, None, layer.name).tapped for w in (old, nudged)
            ]
            return not np.array_equal(*inputs)


class WrappedModel(Model):
    """A network with the default loss and metrics."""

    task_kinds = ("classification", "regression")

    network: Any = None
    gives_probabilities: bool = False

    def notes(self, ctx: Context) -> Sequence[str]:
        notes = list(self.network.notes)
        if ctx.data.is_scaled and any(re.search("/embeddings?$", name) for name in ctx.kinds):
            notes.append(
                "Warning: uint8 inputs are taken for pixels and divided by 255, but the model has "
                "an embedding. If they are ids, save them as int32."
            )
        return notes

    def init(self, data: DataSpec, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        return dict(self.network.weights)

    def kind(self, name: str) -> Kind:
        kind: Kind = self.network.kinds[name]
        return kind

    def apply(
        self, ctx: Context, weights: Tensors, batch: Tensors, training: bool
    ) -> tuple[Array, Tensors]:
        return self._run(ctx, weights, batch, training)[:2]

    def forward(
        self, ctx: Context, weights: Tensors, batch: Tensors, training: bool
    ) -> tuple[Array, Forward]:
        return self._measured(ctx, self._run(ctx, weights, batch, training), batch)

    def weight_groups(self, kinds: Mapping[str, Kind]) -> dict[str, Sequence[str]]:
        head, norms = (
            self.network.head,
            [each for each in self.network.layers() if each.is_batch_norm],
        )
        return {
            "head": head.weights if head else (),
            "batch-norm": [name for layer in norms for name in layer.weights],
        }

    def forward_with_features(
        self, ctx: Context, weights: Tensors, batch: Tensors, training: bool
    ) -> tuple[Array, Forward, Array]:
        head = self.network.head
        found = self._run(ctx, weights, batch, training, head and head.name)
        if not hasattr(found.tapped, "shape"):
            raise InputError(
                "fedreg can't tell the model's features. Make its head a layer of its own, which "
                "takes one array."
            )
        rows = ctx.xp.reshape(found.tapped, (-1, math.prod(found.tapped.shape[1:])))
        return *self._measured(ctx, found, batch), ctx.xp.astype(rows, ctx.xp.float32)

    def _measured(self, ctx: Context, found: Pass, batch: Tensors) -> tuple[Array, Forward]:
        metrics = self.measure(ctx, found.outputs, batch)
        loss = metrics["loss"].total / metrics["loss"].examples
        return loss + found.penalty, Forward(found.statistics, metrics)

    def _run(
        self, ctx: Context, weights: Tensors, batch: Tensors, training: bool, tap: Hashable = None
    ) -> Pass:
        xp = ctx.xp
        x = xp.reshape(batch["x"], (-1, *self.network.input_shape))
        found: Pass = self.network(weights, x, batch["seed"] if training else None, tap)
        outputs = xp.astype(found.outputs, xp.float32)
        statistics = {k: xp.astype(v, weights[k].dtype) for k, v in found.statistics.items()}
        logits = xp.log(outputs + TINY) if self.gives_probabilities else outputs
        return found._replace(outputs=logits, statistics=statistics)


def probe_inputs(shape: tuple[int, ...]) -> NDArray[Any]:
    """Return a few inputs on which to see what a network does."""
    return np.random.default_rng(0).random((5, *shape), np.float32)


def wrap(network: Network, data: DataSpec) -> WrappedModel:
    """Return a network as a model, if it gives a score for each class, or else one number."""
    if "trainable" not in network.kinds.values():
        raise InputError("The model has no trainable weights.")
    x = probe_inputs(network.input_shape)
    outputs = network.probe(x)
    if tuple(getattr(outputs, "shape", ())) != (len(x), data.outputs):
        found = getattr(outputs, "shape", None) or f"a {type(outputs).__name__}"
        wanted = f"score for each of the {data.classes} classes" if data.classes else "output"
        raise InputError(
            f"The model must give one {wanted}, but inputs of the shape {x.shape} gave {found}. "
            "Its function can take the arguments input_shape and classes."
        )
    values = np.asarray(outputs, np.float64)
    # Taken as logits, a softmax's outputs would train, slowly, and report a wrong loss.
    is_softmax = (values >= 0).all() and np.allclose(values.sum(axis=1), 1, atol=0.01)
    if is_softmax and not data.classes:
        raise InputError("The model always gives 1. For regression, take its softmax away.")
    return WrappedModel(network=network, gives_probabilities=bool(is_softmax))
