"""A toy problem for each kind of task, with an empty client and a client whose data is NaN."""

import dataclasses
import typing
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedreg.data.federated import Clients, FederatedData
from fedreg.protocol import (
    Adapter,
    Array,
    Context,
    DataSpec,
    Kind,
    Model,
    TaskKind,
    Tensors,
    option,
)
from fedreg.protocol.task import Task
from fedreg.simulation.setup.planner import attackers

SEED = 0
POPULATION = 10
# The last three to become attackers.
EMPTY, BROKEN, LONE = np.flatnonzero(~attackers(SEED, POPULATION, POPULATION - 3)).tolist()
ORDINARY = [client for client in range(POPULATION) if client not in (EMPTY, BROKEN)]
SIZES = (7, 27, 47)
"""All leave a short batch, and of few sizes, since each may be compiled."""

TEXT_LENGTH = 6
Columns = dict[str, NDArray[Any]]


class Toy(Task):
    """Noisy copies of one pattern for each class."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "run.model": "linear",
        "run.clients_per_round": len(ORDINARY),
    }
    spoilt: ClassVar[str] = "x"

    input_shape: tuple[int, ...] = option((16, 16), "The shape of one input.", at_least=1)
    classes: int = option(3, "The number of classes.", at_least=2)
    tokens: int | None = option(None, "Make the inputs whole numbers below this.", at_least=2)
    vocab_size: int | None = option(None, "Make the inputs texts, with ids below this.", at_least=3)
    token_labels: bool = option(False, "Give each token of those a label.")

    @property
    def spec(self) -> DataSpec:
        if self.vocab_size:
            text = DataSpec((TEXT_LENGTH,), self.classes, vocab_size=self.vocab_size)
            return dataclasses.replace(text, has_token_labels=self.token_labels)
        return DataSpec(self.input_shape, self.classes)

    def _texts(self, y: NDArray[Any], rng: np.random.Generator) -> Columns:
        assert self.vocab_size
        ids = np.random.default_rng(SEED).integers(1, self.vocab_size, (self.classes, TEXT_LENGTH))
        is_real = np.arange(TEXT_LENGTH) < rng.integers(3, TEXT_LENGTH + 1, (len(y), 1))
        labels = np.where(is_real, ids[y] % self.classes, -1) if self.token_labels else y
        return {"x": np.where(is_real, ids[y], 0).astype(np.int32), "y": labels.astype(np.int32)}

    def rows(self, count: int, rng: np.random.Generator) -> Columns:
        """Draw examples."""
        size = np.prod(self.input_shape)
        patterns = np.random.default_rng(SEED).normal(size=(self.classes, *self.input_shape))
        y = rng.integers(self.classes, size=count, dtype=np.int32)
        if self.vocab_size:
            return self._texts(y, rng)
        x = (patterns[y] + 0.5 * rng.normal(size=(count, *self.input_shape))) * 3 / np.sqrt(size)
        if self.tokens:
            x = np.random.default_rng(SEED).integers(self.tokens, size=patterns.shape)[y]
        return {"x": x.astype(np.float32), "y": y}

    def federated(self) -> FederatedData:
        """Return the training clients, some test clients of which one is empty, and a server."""
        rng = np.random.default_rng(SEED + 1)
        sizes = [0 if each == EMPTY else SIZES[each % len(SIZES)] for each in range(POPULATION)]
        train, test = self._clients(sizes, rng), self._clients([*SIZES[1:], 0], rng)
        if not self.vocab_size:
            train.columns[self.spoilt][train.offsets[BROKEN] : train.offsets[BROKEN + 1]] = np.nan
        return FederatedData(self.spec, train, test, {}, server=self._clients(SIZES[1:2], rng))

    def _clients(self, sizes: Sequence[int], rng: np.random.Generator) -> Clients:
        offsets, ids = np.cumsum([0, *sizes]), np.arange(len(sizes)).astype(str)
        return Clients(
            self.rows(sum(sizes), rng), np.arange(sum(sizes), dtype=np.int32), offsets, ids
        )


class ToyRegression(Toy):
    """The same patterns, whose number is to be predicted."""

    kind = "regression"
    defaults: ClassVar[Mapping[str, Any]] = {**Toy.defaults, "client_update.client_lr": 0.02}

    @property
    def spec(self) -> DataSpec:
        return dataclasses.replace(super().spec, classes=0, label_mean=(self.classes - 1) / 2)

    def rows(self, count: int, rng: np.random.Generator) -> Columns:
        return {name: each.astype(np.float32) for name, each in super().rows(count, rng).items()}


class ToyRatings(Toy):
    """Items that all users rate alike. Each user leaves many unrated."""

    kind = "ratings"
    defaults: ClassVar[Mapping[str, Any]] = {
        **Toy.defaults,
        "run.model": "mf",
        "run.evaluation": "reconstruction-test",
        "client_update.batch_size": 5,
    }
    spoilt = "y"

    @property
    def spec(self) -> DataSpec:
        return DataSpec((), items=30, label_mean=3.0)

    def rows(self, count: int, rng: np.random.Generator) -> Columns:
        items = rng.integers(self.spec.items, size=count, dtype=np.int32)
        return {"item": items, "y": (2 + items % 3).astype(np.float32)}


class ToyGeneration(Toy):
    """Noisy copies of one pattern, within 0 and 1."""

    kind = "generation"
    defaults: ClassVar[Mapping[str, Any]] = {**Toy.defaults, "run.model": "gan-mlp"}
    input_shape: tuple[int, ...] = (4, 4)

    @property
    def spec(self) -> DataSpec:
        return DataSpec(self.input_shape)

    def rows(self, count: int, rng: np.random.Generator) -> Columns:
        pattern = np.random.default_rng(SEED).choice([0.0, 0.8], self.input_shape)
        return {"x": (pattern + 0.2 * rng.random((count, *self.input_shape))).astype(np.float32)}


TOYS: dict[TaskKind, type[Toy]] = {
    toy.kind: toy for toy in (Toy, ToyRegression, ToyRatings, ToyGeneration)
}


class WithStatistic(Model):
    """Softmax regression with a frozen weight, and a statistic that any step sets to `SEEN`."""

    task_kinds = ("classification",)
    SEEN: ClassVar[float] = 0.25

    def init(self, data: DataSpec, rng: np.random.Generator) -> Columns:
        kernel = 0.1 * rng.normal(size=(int(np.prod(data.input_shape)), data.classes))
        return {"trainable": kernel, "frozen": np.ones(data.classes), "statistic": np.ones(2)}

    def kind(self, name: str) -> Kind:
        return typing.cast(Kind, name)

    def apply(
        self, ctx: Context, weights: Tensors, batch: Tensors, training: bool
    ) -> tuple[Array, Tensors]:
        x = ctx.xp.reshape(batch["x"], (-1, weights["trainable"].shape[0]))
        logits = ctx.xp.matmul(x, weights["trainable"]) * weights["frozen"]
        return logits, {"statistic": self.SEEN * ctx.xp.ones(2)}


class WithAdapter(Model):
    """Softmax regression with a frozen matrix, and beside it an adapter of rank 3."""

    task_kinds = ("classification",)
    ADAPTER: ClassVar[Adapter] = Adapter("base", "down", "up", 3, 2.0)

    def init(self, data: DataSpec, rng: np.random.Generator) -> Columns:
        inputs, rank = int(np.prod(data.input_shape)), self.ADAPTER.rank
        return {
            "base": 0.1 * rng.normal(size=(data.classes, inputs)),
            "down": rng.normal(size=(rank, inputs)) / np.sqrt(inputs),
            "up": np.zeros((data.classes, rank)),
            "bias": np.zeros(data.classes),
        }

    def kind(self, name: str) -> Kind:
        return "frozen" if name == "base" else "trainable"

    def adapters(self) -> list[Adapter]:
        return [self.ADAPTER]

    def apply(
        self, ctx: Context, weights: Tensors, batch: Tensors, training: bool
    ) -> tuple[Array, Tensors]:
        xp, base = ctx.xp, weights["base"]
        whole = base + self.ADAPTER.scale * xp.matmul(weights["up"], weights["down"])
        x = xp.reshape(batch["x"], (-1, base.shape[1]))
        return xp.matmul(x, xp.permute_dims(whole, (1, 0))) + weights["bias"], {}
