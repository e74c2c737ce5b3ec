"""A network of a framework's own library, such as PyTorch or Flax, as a fedreg model."""

import contextlib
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
    tied: Mapping[str, str] = {}
    """As `Model.weight_aliases` gives them."""
    separator = "/"
    """In a weight's name, this stands between a layer and what is inside it."""
    vocab_size = 0
    """As in `DataSpec`."""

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

    def placed(self, weights: Tensors) -> Tensors:
        """Return NumPy's arrays as a call takes them."""
        return weights

    def in_precision(self, asked: str) -> AbstractContextManager[Any]:
        """Have the calls in a block follow `ctx.precision`, unless the engine sees to that."""
        return contextlib.nullcontext()

    def probe_inputs(self) -> NDArray[Any]:
        """Return a few inputs on which to see what it does."""
        rng, shape = np.random.default_rng(0), (5, *self.input_shape)
        if self.vocab_size:
            return rng.integers(self.vocab_size, size=shape, dtype=np.int32)
        return rng.random(shape, np.float32)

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
        inner = last.weights[0].rpartition(self.separator)[0]
        around = [n for n in trained if inner.startswith(n[: n.rfind(self.separator) + 1])]
        later = [n for n in around if n not in last.weights and not self._feeds(n, last)]
        if any(self.weights[name].ndim > 1 for name in later):
            return None
        return last._replace(weights=[*last.weights, *later])

    def _feeds(self, name: str, layer: Layer) -> bool:
        """Return whether a layer's input depends on a weight."""
        x, old = self.probe_inputs(), self.weights[name]
        nudged = (old + np.random.default_rng(0).random(old.shape)).astype(old.dtype)
        with self.eagerly():
            inputs = [
                self(self.placed({**self.weights, name: w}), x, None, layer.name).tapped
                for w in (old, nudged)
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

    def weight_aliases(self) -> Mapping[str, str]:
        return dict(self.network.tied)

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
        with self.network.in_precision(ctx.precision):
            found: Pass = self.network(weights, x, batch["seed"] if training else None, tap)
        outputs = xp.astype(found.outputs, xp.float32)
        statistics = {k: xp.astype(v, weights[k].dtype) for k, v in found.statistics.items()}
        logits = xp.log(outputs + TINY) if self.gives_probabilities else outputs
        return found._replace(outputs=logits, statistics=statistics)


def fits(shape: Sequence[int], rows: int, data: DataSpec) -> bool:
    """Return whether a network's outputs for so many rows have the shape that the data needs."""
    each = data.input_shape if data.has_token_labels else ()
    return tuple(shape) in ((rows, *each, data.outputs), None if data.classes else (rows,))


def wrap(network: Network, data: DataSpec) -> WrappedModel:
    """Return a network as a model, if it gives a score for each class, or else one number."""
    if "trainable" not in network.kinds.values():
        raise InputError("The model has no trainable weights.")
    x = network.probe_inputs()
    outputs = network.probe(x)
    if not fits(shape := tuple(getattr(outputs, "shape", ())), len(x), data):
        found = shape or f"a {type(outputs).__name__}"
        wanted = f"score for each of the {data.classes} classes" if data.classes else "output"
        wanted += " at each token" if data.has_token_labels else ""
        raise InputError(
            f"The model must give one {wanted}, but inputs of the shape {x.shape} gave {found}. "
            "Its function can take the arguments input_shape and classes."
        )
    values = np.asarray(outputs, np.float64)
    # Taken as logits, a softmax's outputs would train, slowly, and report a wrong loss.
    is_softmax = (
        values.ndim > 1 and (values >= 0).all() and np.allclose(values.sum(-1), 1, atol=0.01)
    )
    if is_softmax and not data.classes:
        raise InputError("The model always gives 1. For regression, take its softmax away.")
    return WrappedModel(network=network, gives_probabilities=bool(is_softmax))
