"""A network of a framework's own library, such as PyTorch or Flax, as a fedreg model."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import (
    OTHER_OUTPUTS,
    Adapter,
    Array,
    Context,
    DataSpec,
    Forward,
    Kind,
    LinearHead,
    Model,
    Tensors,
)
from fedreg_standard.models import probing
from fedreg_standard.models.own_network import Network, Pass

TINY = 1e-30


class WrappedModel(Model):
    """A network with the default loss and metrics."""

    has_usual_loss = applies_class_weight = True
    task_kinds = ("classification", "regression")

    network: Any = None
    meanings: Any = None
    """The `Meaning` of its outputs, by whether it is training."""
    shape: Any = ()
    """That of one example's outputs, as the network gives them."""
    mixes_rows: bool = False
    data: Any = None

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
            probing.require_in_range(self.network, x)
        if (y := columns.get("y")) is not None and y.ndim == 2 and len(self.shape) == 1:
            if ((y >= 0).sum(axis=1) != 1).any():
                raise InputError(
                    "The model scores each text once, but the texts have a label at each token. "
                    "Have it return the scores of all places, as (rows, tokens, ids)."
                )
            if (y[:, -1] < 0).any():
                probing.require_blind_to_padding(self.network, self.data)

    def adapters(self) -> Sequence[Adapter]:
        return list(self.network.adapters())

    def weight_aliases(self) -> Mapping[str, str]:
        return dict(self.network.tied)

    def apply(
        self, ctx: Context, weights: Tensors, batch: Tensors, training: bool
    ) -> tuple[Array, Tensors]:
        return self._run(ctx, weights, batch, training)[:2]

    def forward(
        self, ctx: Context, weights: Tensors, batch: Tensors, training: bool
    ) -> tuple[Array, Forward]:
        return self._measured(
            ctx.in_mode(training), self._run(ctx, weights, batch, training), batch
        )

    def weight_groups(self, kinds: Mapping[str, Kind]) -> dict[str, Sequence[str]]:
        head = self.network.head
        norms = [layer for layer in self.network.layers() if layer.is_batch_norm]
        return {
            "head": head.weights if head else (),
            "batch-norm": [name for layer in norms for name in layer.weights],
        }

    def linear_head(self, ctx: Context) -> LinearHead | None:
        head = super().linear_head(ctx)
        return head and probing.verified(
            self.network, head, self.meanings[False] == "probabilities"
        )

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
        return *self._measured(ctx.in_mode(training), found, batch), ctx.xp.astype(
            rows, ctx.xp.float32
        )

    def _measured(self, ctx: Context, found: Pass, batch: Tensors) -> tuple[Array, Forward]:
        metrics = self.measure(ctx, found.outputs, {**batch, OTHER_OUTPUTS: found.others})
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
        return found._replace(
            outputs=self._logits(ctx, outputs, self.meanings[training]), statistics=statistics
        )

    def _logits(self, ctx: Context, outputs: Array, meaning: probing.Meaning) -> Array:
        xp = ctx.xp
        if meaning in ("logit", "probability"):
            second = xp.reshape(outputs, (-1,))
            first = xp.zeros_like(second) if meaning == "logit" else 1 - second
            outputs = xp.stack([first, second], axis=1)
        if meaning in ("probability", "probabilities"):
            outputs = xp.log(outputs + TINY)
        if ctx.data.has_token_labels and len(self.shape) == 1:  # Only one place has a label.
            return xp.expand_dims(outputs, axis=1) + xp.zeros((*ctx.data.input_shape, 1))
        return outputs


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
    if not probing.fits(shape := tuple(getattr(outputs, "shape", ())), len(x), data):
        found = shape or f"a {type(outputs).__name__}"
        wanted = f"score for each of the {data.classes} classes" if data.classes else "output"
        wanted += " at each token" if data.has_token_labels else ""
        raise InputError(
            f"The model must give one {wanted}, but inputs of the shape {x.shape} gave {found}. "
            "Its function can take the arguments input_shape and classes."
        )
    values = np.asarray(outputs, np.float64)
    if not data.classes and values.ndim > 1 and np.allclose(values, 1, atol=1e-6):
        raise InputError("The model always gives 1. For regression, take its softmax away.")
    mixes_rows = probing.mixes_rows(network)
    meanings = {
        mode: probing.meaning_of(network, mode) if data.classes else "logits"
        for mode in (False, True)
    }
    if data.vocab_size and data.pad_id >= 0 and not (data.has_token_labels and values.ndim == 2):
        probing.require_blind_to_padding(network, data)
    return WrappedModel(
        network=network, meanings=meanings, shape=shape[1:], mixes_rows=mixes_rows, data=data
    )
