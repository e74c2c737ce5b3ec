"""The built-in models for text. They predict a label for each token, or one for the whole text."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import Array, Context, DataSpec, Tensors, option
from fedreg_standard.models.layers import EPSILON, Layered, Lstm, glorot, initial_weights
from fedreg_standard.models.networks import WithHead

Weights = dict[str, NDArray[Any]]
UNSEEN = -1e9
"""The score of a place that attention must not look at."""


class TextModel(WithHead):
    """A vector for each token, and a dense layer on each of those or on the text's mean."""

    checked_with: ClassVar = {"vocab_size": 12}

    def init_body(self, data: DataSpec, rng: np.random.Generator) -> tuple[Weights, int]:
        """Draw all but the head. Also return the length of the vectors that `encode` gives."""
        raise NotImplementedError

    def encode(self, ctx: Context, weights: Tensors, ids: Array, is_real: Array) -> Array:
        """Return (texts, places, width) numbers. `is_real` is false for padding."""
        raise NotImplementedError

    def init(self, data: DataSpec, rng: np.random.Generator) -> Weights:
        if not data.vocab_size:
            raise InputError("This model takes text. For your own, use -t text.")
        weights, width = self.init_body(data, rng)
        return weights | _new_dense("dense0", width, data.outputs, rng)

    def _run(
        self, ctx: Context, weights: Tensors, batch: Tensors, training: bool
    ) -> tuple[Array, Tensors, Array]:
        xp, is_real = ctx.xp, batch["x"] != ctx.data.pad_id
        features = self.encode(ctx, weights, batch["x"], is_real)
        if not ctx.data.has_token_labels:
            shares = xp.expand_dims(xp.astype(is_real, xp.float32), axis=2)
            features = xp.sum(features * shares, axis=1) / xp.maximum(xp.sum(shares, axis=1), 1.0)
        return _dense(xp, weights, "dense0", features), {}, features


class LSTM(TextModel, Layered):
    """An embedding and LSTM layers, as in McMahan et al.'s model of Shakespeare."""

    embedding_size: int = option(8, "The length of each token's vector.", at_least=1)
    hidden: tuple[int, ...] = option((256, 256), "The LSTM layers' widths.", at_least=1)

    def init_body(self, data: DataSpec, rng: np.random.Generator) -> tuple[Weights, int]:
        weights = {"tokens/embedding": rng.normal(size=(data.vocab_size, self.embedding_size))}
        shape = *data.input_shape, self.embedding_size
        return weights | initial_weights(self._layers(), shape, rng), self.hidden[-1]

    def encode(self, ctx: Context, weights: Tensors, ids: Array, is_real: Array) -> Array:
        x = ctx.xp.take(weights["tokens/embedding"], ids, axis=0)
        return self.run(ctx, self._layers(), weights, x)

    def _layers(self) -> list[Lstm]:
        return [Lstm(f"lstm{index}", units) for index, units in enumerate(self.hidden)]


class Transformer(TextModel):
    """A small transformer with layer norm first. If it labels tokens, it can't look ahead."""

    width: int = option(64, "The length of each token's vector.", at_least=1)
    blocks: int = option(2, "The number of blocks of attention and dense layers.", at_least=1)
    heads: int = option(4, "The heads of each attention.", at_least=1)

    def init_body(self, data: DataSpec, rng: np.random.Generator) -> tuple[Weights, int]:
        if (width := self.width) % self.heads:
            raise InputError(f"heads={self.heads} must divide width={width}.")
        weights = {
            "tokens/embedding": 0.1 * rng.normal(size=(data.vocab_size, width)),
            "places/embedding": 0.1 * rng.normal(size=(*data.input_shape, width)),
        }
        sizes = {"query": (1, 1), "key": (1, 1), "value": (1, 1), "attended": (1, 1)}
        sizes |= {"up": (1, 4), "down": (4, 1)}
        for block in (f"block{index}" for index in range(self.blocks)):
            weights |= _new_norm(f"{block}/norm0", width) | _new_norm(f"{block}/norm1", width)
            for name, (inputs, outputs) in sizes.items():
                weights |= _new_dense(f"{block}/{name}", inputs * width, outputs * width, rng)
            # Softmax ignores it, so its gradient would be mere rounding, which Adam magnifies.
            del weights[f"{block}/key/bias"]
        return weights | _new_norm("norm", width), width

    def encode(self, ctx: Context, weights: Tensors, ids: Array, is_real: Array) -> Array:
        xp, (length,) = ctx.xp, ctx.data.input_shape
        x = xp.take(weights["tokens/embedding"], ids, axis=0) + weights["places/embedding"]
        sees = xp.reshape(is_real, (-1, 1, 1, length))
        if ctx.data.has_token_labels:
            sees = xp.asarray(np.tri(length, dtype=bool))
        penalty = xp.where(sees, 0.0, UNSEEN)
        for block in (f"block{index}" for index in range(self.blocks)):
            x = x + self._attend(
                xp, weights, block, _norm(xp, weights, f"{block}/norm0", x), penalty
            )
            wide = _dense(xp, weights, f"{block}/up", _norm(xp, weights, f"{block}/norm1", x))
            x = x + _dense(xp, weights, f"{block}/down", xp.where(wide > 0, wide, 0.0))
        return _norm(xp, weights, "norm", x)

    def _attend(self, xp: Any, weights: Tensors, block: str, x: Array, penalty: Array) -> Array:
        length, size = x.shape[1], self.width // self.heads

        def by_head(name: str, *axes: int) -> Array:
            projected = _dense(xp, weights, f"{block}/{name}", x)
            return xp.permute_dims(xp.reshape(projected, (-1, length, self.heads, size)), axes)

        query, key = by_head("query", 0, 2, 1, 3) / math.sqrt(size), by_head("key", 0, 2, 3, 1)
        scores = xp.matmul(query, key) + penalty
        odds = xp.exp(scores - xp.max(scores, axis=3, keepdims=True))
        mixed = xp.matmul(odds, by_head("value", 0, 2, 1, 3)) / xp.sum(odds, axis=3, keepdims=True)
        joined = xp.reshape(xp.permute_dims(mixed, (0, 2, 1, 3)), (-1, length, self.width))
        return _dense(xp, weights, f"{block}/attended", joined)


def _new_dense(name: str, inputs: int, outputs: int, rng: np.random.Generator) -> Weights:
    return {f"{name}/kernel": glorot((inputs, outputs), rng), f"{name}/bias": np.zeros(outputs)}


def _new_norm(name: str, width: int) -> Weights:
    return {f"{name}/scale": np.ones(width), f"{name}/bias": np.zeros(width)}


def _dense(xp: Any, weights: Tensors, name: str, x: Array) -> Array:
    """Apply a dense layer along the last axis."""
    kernel = weights[f"{name}/kernel"]
    rows = xp.matmul(xp.reshape(x, (-1, kernel.shape[0])), kernel)
    rows = rows + weights[f"{name}/bias"] if f"{name}/bias" in weights else rows
    return xp.reshape(rows, (-1, *x.shape[1:-1], kernel.shape[1]))


def _norm(xp: Any, weights: Tensors, name: str, x: Array) -> Array:
    centered = x - xp.mean(x, axis=2, keepdims=True)
    spread = xp.sqrt(xp.mean(centered * centered, axis=2, keepdims=True) + EPSILON)
    return centered / spread * weights[f"{name}/scale"] + weights[f"{name}/bias"]
