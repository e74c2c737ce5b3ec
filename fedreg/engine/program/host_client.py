"""Calling a `HostClient`: its rows, its seeds, and the protocol's rules around it."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedreg import tree
from fedreg.engine.plan import ClientInputs, Memos
from fedreg.engine.program.framework import draw
from fedreg.engine.program.identity import Identity
from fedreg.engine.program.records import Shared
from fedreg.engine.program.round import Program
from fedreg.engine.program.stages import scaled_pixels
from fedreg.engine.program.validation import host_copy, on_host_like, require_record, require_stable
from fedreg.protocol import Attack, ClientRows, HostOutput, Mean, Memo, Tensors, Tree
from fedreg.protocol.host import EXAMPLES
from fedreg.streams import globally_seeded, one_seed

Redraw = Callable[[NDArray[Any], Sequence[int]], NDArray[Any]]
"""From some rows and a step's seeds to their `x`, with a random transform drawn afresh."""


class Batching(Protocol):
    """How a run cuts its clients' rows into batches."""

    @property
    def shuffle(self) -> bool: ...

    def batches(self, size: int, width: int) -> int: ...


class Source(NamedTuple):
    """All the rows that some clients train on."""

    columns: Tensors
    batching: Batching
    redraw: Redraw | None = None


class Rows(ClientRows):
    """One client's. Its first passes are the plan's, so it meets the batches of any other part."""

    def __init__(
        self,
        source: Source,
        passes: Sequence[NDArray[Any]],
        seeds: Sequence[int],
        rng: np.random.Generator,
        changed: Callable[[Tensors], Tensors],
    ) -> None:
        self._source, self._rng, self._changed = source, rng, changed
        self._planned, self._rows = iter(passes), np.sort(passes[0])
        self._seeds, self._steps, self.read = seeds, itertools.count(), 0

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, places: ArrayLike) -> Tensors:
        return self._batch(self._rows[np.asarray(places)])

    def batches(self, size: int) -> Iterator[Tensors]:
        if (order := next(self._planned, None)) is None:
            order = (
                self._rng.permutation(self._rows) if self._source.batching.shuffle else self._rows
            )
        size = min(size, len(order))
        for first in range(0, size * self._source.batching.batches(len(order), size), size):
            yield self._batch(order[first : first + size])

    def count(self, size: int) -> int:
        return self._source.batching.batches(len(self), min(size, len(self)))

    def _batch(self, rows: NDArray[Any]) -> Tensors:
        self.read += len(rows)
        batch = {name: column[rows] for name, column in self._source.columns.items()}
        if self._source.redraw:
            # Those that the plan would give this step of any other client update.
            seeds = self._seeds[0], self._seeds[-1] ^ next(self._steps)
            batch["x"] = self._source.redraw(rows, seeds)
        return self._changed(scaled_pixels(np, batch))


class HostCalls:
    """Makes the carries that the program's `end` takes."""

    def __init__(self, backend: Any, program: Program) -> None:
        self._backend, self._program = backend, program
        self._staged = backend.uncompiled(functools.partial(program.client.staged, 0))
        attack = program.parts["attack"]
        self._poisons = attack is not None and type(attack).poison is not Attack.poison

    def carry(
        self,
        source: Source,
        own: Shared,
        state: Tree,
        inputs: ClientInputs,
        passes: Sequence[NDArray[Any]],
        seeds: Sequence[int],
        memos: Memos,
    ) -> HostOutput:
        """Train a client that has got `own`, for which these `passes` over its rows are planned."""
        program, parts = self._program, self._program.parts
        state = host_copy(program.client.own_state(state))
        blank: HostOutput = program.carry_spec
        if not passes:
            old = {name: own.broadcast.weights[name] for name in blank.weights}
            return HostOutput(old, 0.0, dict.fromkeys(blank.metrics, Mean(0.0, 0.0)), state)
        rng = np.random.default_rng(seeds)
        rows = Rows(source, passes, seeds, rng, functools.partial(self._changed, own, rng))
        ctx = replace(program.ctx, xp=np, round=int(own.round))
        ctx = replace(ctx, client=Identity(ctx, parts, {}, tree.map(np.asarray, inputs.facts)))
        # A dict of the weights keeps the model's own order.
        weights = {
            k: host_copy(own.broadcast.weights[k]) for k in ctx.kinds if k in own.broadcast.weights
        }
        broadcast = own.broadcast._replace(weights=weights, extras=host_copy(own.broadcast.extras))
        seed, client = one_seed(seeds), int(ctx.client.index)
        if client in memos.down:
            broadcast = broadcast._replace(extras=copy.deepcopy(memos.down[client].content))
        with parts.blame("client_update", "train"):
            with globally_seeded(seed), self._backend.seeded(seed):
                output = ctx.client.update.train(ctx, broadcast, state, rows)
            require_record(HostOutput, output)
            if output.memo and client in memos.down:
                require_record(Memo, output.memo)
                memos.up[client] = output.memo
            if lacked := sorted(blank.weights.keys() - output.weights.keys()):
                raise ValueError(f"the weights lack {lacked[0]!r}")
            sent = {k: v for k, v in output.weights.items() if ctx.kinds.get(k) != "frozen"}
            sent = on_host_like("the weights", blank.weights, sent)
            kept = tree.map(_narrowed, output.state)
            require_stable("the state, which must be like init's", blank.state, kept)
            measured = {name: float(value) for name, value in output.metrics.items()}
            if unknown := measured.keys() - (blank.metrics.keys() - {EXAMPLES}):
                raise ValueError(f"{min(unknown)!r} is not among its metric_names")
            weight = (
                float(output.weight) if all(map(math.isfinite, measured.values())) else math.nan
            )
        metrics = dict.fromkeys(blank.metrics, Mean(0.0, 0.0))
        metrics |= {name: Mean(value * len(rows), len(rows)) for name, value in measured.items()}
        return HostOutput(sent, weight, metrics | {EXAMPLES: Mean(rows.read, 1.0)}, kept)

    def _changed(self, own: Shared, rng: np.random.Generator, batch: Tensors) -> Tensors:
        program, size = self._program, len(batch["y"])
        if not (program.parts.staged("batch") or (self._poisons and own.attacks)):
            return batch
        more = {
            "mask": np.ones(size, np.float32),
            "seed": rng.integers(2**30, size=2, dtype=np.int32),
        }
        staged = self._staged(own, batch | more | draw(program.client.stage_noise(0), rng, size))
        return {name: host_copy(staged[name]) for name in batch}


def _narrowed(value: Any) -> NDArray[Any]:
    array = np.asarray(value)
    return array.astype(f"{array.dtype.kind}4") if array.dtype.itemsize > 4 else array
