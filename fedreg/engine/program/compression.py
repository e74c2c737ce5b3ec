"""Compression with error feedback, as a stage on a client's update."""

import operator
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedreg import tree
from fedreg.engine.plan import ClientInputs
from fedreg.engine.program.client_stages import STAGE_NOISE, Needs, Sending, Stages
from fedreg.engine.program.framework import Framework
from fedreg.engine.program.noise import DeclaredNoise
from fedreg.engine.program.parts import Parts
from fedreg.engine.program.records import Shared
from fedreg.engine.program.validation import (
    all_finite,
    as_arrays,
    require_like,
    require_pair,
    require_stable,
)
from fedreg.protocol import ArraySpec, Context

ROLE = "compressor"


class CompressionProgram:
    """A compressor's methods, with the protocol's rules around them."""

    def __init__(self, backend: Framework, ctx: Context, parts: Parts) -> None:
        self._backend, self._ctx, self._parts = backend, ctx, parts
        self._noise, self._names = DeclaredNoise(backend, {}), list[str]()
        self.bytes_up: int | None = None
        """The size of an upload, if it is compressed. `declare` sets it."""

    def stages(self) -> Stages:
        """Return what the run's compressor adds to a client's work, if it has one."""
        return Stages([], [self._compress] if self._parts.compressor else [])

    def declare(self, update: Mapping[str, ArraySpec]) -> Needs:
        """Ask the compressor for its state, its noise and its bytes."""
        ctx, compressor = self._ctx, self._parts.compressor
        # A lossy delta could take a variance below zero, so statistics are sent as they are.
        specs = {k: v for k, v in update.items() if ctx.kinds.get(k) != "statistic"}
        if compressor is None or not specs:
            return Needs()
        self._names = list(specs)
        zeros = {name: np.zeros(spec.shape, spec.dtype) for name, spec in specs.items()}
        with self._parts.blame(ROLE, "init"):
            state = as_arrays(ctx.xp, compressor.init(ctx, self._backend.put(zeros)))
        with self._parts.blame(ROLE, "noise"):
            self._noise = DeclaredNoise(self._backend, compressor.noise(ctx, specs))
        with self._parts.blame(ROLE, "upload_bytes"):
            size = compressor.upload_bytes(ctx, specs)
            if size != int(size) or size < 0:
                raise ValueError(f"expected a whole number of bytes, found {size!r}")
        self.bytes_up = int(size) + sum(v.nbytes for k, v in update.items() if k not in specs)
        kept = {"error": zeros if compressor.error_feedback else {}, "state": state}
        noise = {STAGE_NOISE + name: each for name, each in self._noise.planned.items()}
        return Needs({ROLE: tree.map(np.asarray, kept)} if tree.leaves(kept) else {}, noise)

    def _compress(self, shared: Shared, inputs: ClientInputs, sending: Sending) -> Sending:
        compressor, xp, weight = self._parts.compressor, self._ctx.xp, sending.weight
        if compressor is None or not self._names:
            return sending
        old = sending.kept.get(ROLE, {"error": {}, "state": ()})
        update = {name: sending.update[name] for name in self._names}
        if old["error"]:
            update = tree.map(operator.add, update, old["error"])
        else:  # Compression may hide a NaN. With error feedback, it would show in the error.
            weight = xp.where(all_finite(self._backend, update), weight, xp.nan)
        planned = {name: inputs.noise[STAGE_NOISE + name] for name in self._noise.planned}
        ctx = replace(self._ctx, round=shared.round, noise=self._noise.arrays(planned))
        with self._parts.blame(ROLE, "compress"):
            returned = compressor.compress(ctx, old["state"], dict(update))
            require_pair("update, state", returned)
            sent, state = as_arrays(xp, returned)
            require_like("the update", update, sent)
            if tree.leaves((old["state"], state)):
                require_stable("the state, which must be like init's", old["state"], state)
        kept = sending.kept
        if ROLE in kept:
            error = {name: update[name] - sent[name] for name in old["error"]}
            new = {"error": error, "state": state if tree.leaves(state) else old["state"]}
            # No aggregator sees an empty update, so nothing of it has been sent.
            kept = kept | {ROLE: tree.map(lambda a, b: xp.where(weight > 0, a, b), new, old)}
        return Sending(sending.update | sent, weight, kept)
