"""A network of a framework's own library, such as PyTorch or Flax, as a fedreg model."""

import contextlib
import functools
import itertools
import math
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import Array, Context, DataSpec, Forward, Kind, Model, Tensors

TINY, ROUNDING = 1e-30, 1e-4
BESIDE_THE_HEAD = 3
"""So many of the layers before the last may be branches of the head, as adapters are."""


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
    heeds_mask = False
    """Whether it is known to leave a batch's padding out of its statistics."""

    @abstractmethod
    def __call__(
        self, weights: Tensors, x: Array, seed: Array | None, tap: Hashable = None
    ) -> Pass:
        """Run it: for training if there is a seed. `tap` names a layer whose input is wanted."""

    def masked(
        self, weights: Tensors, x: Array, seed: Array | None, tap: Hashable, mask: Array
    ) -> Pass:
        """Run it on a batch that may be padded. Only a network that `heeds_mask` looks at that."""
        return self(weights, x, seed, tap)

    @abstractmethod
    def layers(self) -> Sequence[Layer]:
        """Return the layers in the order in which they are called, a repeated one each time."""

    @abstractmethod
    def probe(self, x: NDArray[Any]) -> Any:
        """Return its outputs at the initial weights, now."""

    def looks_up(self) -> bool:
        """Return whether compiled code may use its inputs as indices, and not check their range.

        `probe` must then raise, or give NaN, for an index that is out of range.
        """
        return False

    @abstractmethod
    def eagerly(self) -> AbstractContextManager[Any]:
        """Have the block compute values, even while a step is being traced."""

    def placed(self, weights: Tensors) -> Tensors:
        """Return NumPy's arrays as a call takes them."""
        return weights

    def on_host(self, outputs: Array) -> NDArray[Any]:
        """Return a call's outputs as NumPy's."""
        return np.asarray(outputs)

    def in_precision(self, asked: str) -> AbstractContextManager[Any]:
        """Have the calls in a block follow `ctx.precision`, unless the engine sees to that."""
        return contextlib.nullcontext()

    def probe_inputs(self) -> NDArray[Any]:
        """Return a few inputs on which to see what it does."""
        rng, shape = np.random.default_rng(0), (5, *self.input_shape)
        if self.vocab_size:
            return rng.integers(self.vocab_size, size=shape, dtype=np.int32)
        return rng.random(shape, np.float32)

    def unzeroed(self, rng: np.random.Generator) -> Tensors:
        """Return the weights. One of zeros, as an adapter has, would hide others, and is drawn."""
        return {
            k: v
            if v.any() or v.dtype.kind != "f" or self.kinds[k] != "trainable"
            else rng.normal(0, 0.1, v.shape).astype(v.dtype)
            for k, v in self.weights.items()
        }

    @functools.cached_property
    def head(self) -> Layer | None:
        """The last layer that the output depends on, with any adapters beside it.

        The network itself may use weights of its own after it. A scale or a bias then joins the
        head. A matrix is the true head, but is no layer, so then there is none.
        """
        called = self.layers()
        learnt = [
            n
            for n, kind in self.kinds.items()
            if kind == "trainable" or (kind == "frozen" and self.weights[n].ndim > 1)
        ]
        layers = [each for each in reversed(called) if set(each.weights) & set(learnt)]
        layers = list(itertools.dropwhile(lambda each: not self._sways(each.weights), layers))
        if not layers:
            return None
        last, *before = layers[: 1 + BESIDE_THE_HEAD]
        path = last.weights[0].split(self.separator)[:-1]

        def shared(name: str) -> list[str]:
            pairs = zip(path, name.split(self.separator)[:-1], strict=False)
            return [one for one, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]

        around = [n for n in learnt if len(shared(n)) == n.count(self.separator) < len(path)]
        near = [*around, *(name for each in before for name in each.weights if name in learnt)]
        beside = [
            name
            for name in dict.fromkeys(near)
            if name not in last.weights and not self._sways([name], last) and self._sways([name])
        ]
        if scopes := [shared(name) for name in beside if shared(name)]:
            scope = self.separator.join(min(scopes))
            whole = next((each for each in called if each.name == scope), last)
            inside = [name for name in self.kinds if name.startswith(scope + self.separator)]
            last = whole._replace(weights=inside)
        later = [name for name in beside if name in around and name not in last.weights]
        if any(self.weights[name].ndim > 1 for name in later):
            return None
        return last._replace(weights=[*last.weights, *later])

    def _sways(self, names: Sequence[str], layer: Layer | None = None) -> bool:
        """Return whether some weights have a say in a layer's input, or else in the outputs."""
        x, rng = self.probe_inputs(), np.random.default_rng(0)
        old = self.unzeroed(rng)
        nudged = {k: (old[k] + rng.random(old[k].shape)).astype(old[k].dtype) for k in names}
        with self.eagerly():
            passes = [
                self(self.placed(w), x, None, layer and layer.name) for w in (old, old | nudged)
            ]
            found = [each.tapped if layer else each.outputs for each in passes]
            return found[0] is None or not np.array_equal(
                self.on_host(found[0]), self.on_host(found[1])
            )


class WrappedModel(Model):
    """A network with the default loss and metrics."""

    has_usual_loss = applies_class_weight = True
    task_kinds = ("classification", "regression")

    network: Any = None
    gives_probabilities: bool = False
    mixes_rows: bool = False

    def notes(self, ctx: Context) -> Sequence[str]:
        return list(self.network.notes)

    def init(self, data: DataSpec, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        return dict(self.network.weights)

    def kind(self, name: str) -> Kind:
        kind: Kind = self.network.kinds[name]
        return kind

    def allows_padding(self, kinds: Mapping[str, Kind]) -> bool:
        return self.network.heeds_mask or (super().allows_padding(kinds) and not self.mixes_rows)

    def check_rows(self, columns: Mapping[str, NDArray[Any]]) -> None:
        x = columns["x"]
        if x.dtype != np.uint8 and len(x) and self.network.looks_up():
            _require_in_range(self.network, x)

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
        head = self.network.head
        norms = [layer for layer in self.network.layers() if layer.is_batch_norm]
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
        seed = batch["seed"] if training else None
        with self.network.in_precision(ctx.precision):
            found: Pass = self.network.masked(weights, x, seed, tap, batch.get("mask"))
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
    if data.is_scaled and any(re.search("/embeddings?$", name) for name in network.kinds):
        raise InputError(
            "uint8 inputs are taken for pixels and divided by 255, but the model has an embedding. "
            "If they are ids, save them as int32."
        )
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
    mixes_rows = _mixes_rows(network)
    if data.vocab_size:
        _require_blind_to_padding(network, data)
    return WrappedModel(
        network=network, gives_probabilities=bool(is_softmax), mixes_rows=mixes_rows
    )


def _mixes_rows(network: Network) -> bool:
    """Return whether a row's output depends on the others, as under any kind of batch norm.

    Refuse a network whose training step depends on more than its weights, batch and seed.
    """
    x = network.probe_inputs()
    with network.eagerly():
        padded = np.concatenate([x[:2], x[:1].repeat(len(x) - 2, axis=0)])
        given = network.placed({"x": x, "padded": padded, "seed": np.zeros(2, np.int32)})
        weights = network.placed(network.unzeroed(np.random.default_rng(0)))
        one, again, other = (
            network.on_host(network(weights, given[name], given["seed"]).outputs)
            for name in ("x", "x", "padded")
        )
    if not _agree(one, again):
        raise InputError(
            "The model gives other outputs when a training step is repeated, so it keeps a state "
            "that isn't among its weights, or draws random numbers from outside its framework."
        )
    return not _agree(one[:2], other[:2])


def _require_in_range(network: Network, x: NDArray[Any]) -> None:
    """Try the rows that hold each feature's least and greatest value. A text has one feature."""

    def finite(values: NDArray[Any]) -> NDArray[Any]:  # Anything else is no index.
        return np.asarray(np.nan_to_num(values, posinf=0, neginf=0))

    features = x.reshape(len(x), -1, 1 if network.vocab_size or x.ndim == 1 else x.shape[-1])
    rows = np.union1d(finite(features.min(1)).argmin(0), finite(features.max(1)).argmax(0))
    size = len(network.probe_inputs())
    for chosen in np.resize(rows, (math.ceil(len(rows) / size), size)):
        batch = finite(x[chosen]).reshape(size, *network.input_shape)
        try:
            is_finite = np.isfinite(np.asarray(network.probe(batch))).all()
            cause = None if is_finite else "its outputs are not finite"
        except Exception as error:
            plain = re.sub(r"\x1b\[\d+m", "", str(error))  # Keras writes in bold.
            cause = textwrap.shorten(plain, 300).rstrip(".")
        if cause:
            raise InputError(
                f"The model fails on rows with values from {batch.min():g} to {batch.max():g}: "
                f"{cause}. An embedding needs a row for every id."
            )


def _require_blind_to_padding(network: Network, data: DataSpec) -> None:
    """Refuse a network that scores a text otherwise when padding follows it."""
    x = network.probe_inputs()
    length = (x.shape[1] + 1) // 2
    texts = np.where(x == data.pad_id, (data.pad_id + 1) % data.vocab_size, x)[:, :length]
    try:
        alone = np.asarray(network.probe(texts))
    except Exception:  # It takes rows of only one length, so no text is ever alone.
        return
    filled = np.pad(texts, ((0, 0), (0, x.shape[1] - length)), constant_values=data.pad_id)
    padded = np.asarray(network.probe(filled))
    padded = padded[:, :length] if data.has_token_labels else padded
    if alone.shape == padded.shape and not _agree(alone, padded):
        raise InputError(
            f"The model scores a text otherwise when it is padded with the id {data.pad_id}. It "
            "must leave those places out, as with an argument attention_mask, or x != "
            f"{data.pad_id}. To predict next tokens, it must not look ahead."
        )


def _agree(one: NDArray[Any], other: NDArray[Any]) -> bool:
    scale = np.abs(np.nan_to_num(one)).max()
    return bool(np.allclose(one, other, rtol=0, atol=ROUNDING * scale, equal_nan=True))
