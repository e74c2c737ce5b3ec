"""The parts that change a client's batches or its update, with the protocol's rules around them.

The table of roles says which parts those are, and in what order they run.
"""

import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fedreg import tree
from fedreg.engine.plan import ClientInputs
from fedreg.engine.program.channels import Channels
from fedreg.engine.program.framework import DeclaredNoise, Framework, zeros_of
from fedreg.engine.program.parts import Parts
from fedreg.engine.program.records import Shared
from fedreg.engine.program.validation import (
    all_finite,
    as_arrays,
    require_among,
    require_like,
    require_pair,
    require_stable,
    scalar,
)
from fedreg.protocol import (
    Array,
    ArraySpec,
    Attack,
    Cohort,
    CohortAttack,
    Context,
    Noise,
    Tensors,
    Tree,
    in_channels,
    spec_of,
)


class Sending(NamedTuple):
    """What passes through the stages on updates."""

    update: Tensors
    """It has whole embedding tables."""
    weight: Array
    states: dict[str, Tree]
    """By role, what the stages keep on this client from one of its rounds to the next."""


class OnBatch:
    """Calls one role's `BatchStage`."""

    def __init__(self, ctx: Context, parts: Parts, role: str, method: str) -> None:
        self._parts, self._role, self._method = parts, role, method
        with parts.blame(role, "noise"):
            self._declared = dict(parts[role].noise(ctx))
        self.noise = {f"{role}/{name}": each for name, each in self._declared.items()}
        """What it needs for each example of each step, by its name in the batch."""

    def __call__(self, ctx: Context, batch: Tensors) -> Tensors:
        noise = dict(zip(self._declared, (batch[name] for name in self.noise), strict=True))
        batch = {name: column for name, column in batch.items() if name not in self.noise}
        ctx = replace(ctx, noise=noise)
        with self._parts.blame(self._role, self._method):
            columns = getattr(self._parts[self._role], self._method)(ctx, dict(batch))
            columns = as_arrays(ctx.xp, columns)
            require_among("the batch", batch, columns)
        return {**batch, **columns}


class OnUpdate:
    """Calls one role's `UpdateStage`, and keeps its error."""

    def __init__(
        self,
        backend: Framework,
        ctx: Context,
        parts: Parts,
        role: str,
        method: str,
        update: Mapping[str, ArraySpec],
        channels: Channels,
    ) -> None:
        self._backend, self._parts = backend, parts
        self._role, self._method, part = role, method, parts[role]
        named = part.compressed_channels
        chosen = in_channels(update, named) if named else channels.exposed(update)
        # A lossy delta could take a variance below zero, so statistics are sent as they are.
        self._specs = specs = {k: v for k, v in chosen.items() if ctx.kinds.get(k) != "statistic"}
        zeros = zeros_of(specs)
        with parts.blame(role, "init"):
            state = as_arrays(ctx.xp, part.init(ctx, backend.put(zeros)))
        error = zeros if part.error_feedback else {}
        self.initial_state = tree.map(np.asarray, {"error": error, "state": state})
        with parts.blame(role, "noise"):
            self._noise = DeclaredNoise(backend, part.noise(ctx, specs))
        self.noise: Mapping[str, Noise] = self._noise.planned
        with parts.blame(role, "upload_bytes"):
            size = part.upload_bytes(ctx, specs)
            if size is not None and (size != int(size) or size < 0):
                raise ValueError(f"expected a whole number of bytes, found {size!r}")
        rest = sum(v.nbytes for k, v in channels.charged(update).items() if k not in specs)
        self.bytes_up = None if size is None else int(size) + rest

    def __call__(
        self, ctx: Context, shared: Shared, inputs: ClientInputs, sending: Sending
    ) -> Sending:
        role, xp, (whole, weight, states) = self._role, ctx.xp, sending
        old = states.get(role, self.initial_state)
        update = {name: whole[name] for name in self._specs}
        if old["error"]:
            update = tree.map(operator.add, update, old["error"])
        else:  # The part may hide a NaN. With error feedback, it would show in the error.
            weight = xp.where(all_finite(self._backend, update), weight, xp.nan)
        ctx = replace(ctx, noise=self._noise.arrays(inputs.noise[role]))
        with self._parts.blame(role, self._method):
            returned = getattr(self._parts[role], self._method)(ctx, old["state"], dict(update))
            require_pair("update, state", returned)
            sent, state = as_arrays(xp, returned)
            require_like("the update", update, sent)
            if tree.leaves((old["state"], state)):
                require_stable("the state, which must be like init's", old["state"], state)
        if role in states:
            error = {name: update[name] - sent[name] for name in old["error"]}
            new = {"error": error, "state": state if tree.leaves(state) else old["state"]}
            # No aggregator sees an empty update, so nothing of it has been sent.
            states = states | {role: tree.map(lambda a, b: xp.where(weight > 0, a, b), new, old)}
        return Sending(whole | sent, weight, states)


def scaled_pixels(xp: Any, batch: Tensors) -> Tensors:
    """Return a batch in which a uint8 `x` is divided by 255, which lets the data stay small."""
    if "x" in batch and spec_of(batch["x"]).dtype == np.uint8:
        return {**batch, "x": xp.astype(batch["x"], xp.float32) / 255}
    return batch


class AttackProgram:
    """An attack's methods, applied to attackers alone. Without an attack they change nothing."""

    def __init__(self, backend: Framework, ctx: Context, parts: Parts, channels: Channels) -> None:
        self._backend, self._ctx, self._parts = backend, ctx, parts
        self._exposed = channels.exposed
        self._noise = DeclaredNoise(backend, {})
        with parts.blame("attack", "count"):
            self.count = parts["attack"].count(ctx.population) if parts["attack"] else 0
        self.colludes = isinstance(self._attack, CohortAttack)
        """Whether the engine must hold all of a round's updates, and call `forge`."""

    @property
    def _attack(self) -> Attack | None:
        return self._parts["attack"] if self.count else None

    def declare_noise(self, update: Mapping[str, ArraySpec]) -> dict[str, Noise]:
        """Ask the attack for its noise. Return what to plan for each attacker."""
        if self._attack is not None:
            with self._parts.blame("attack", "noise"):
                declared = self._attack.noise(self._ctx, self._exposed(update))
                self._noise = DeclaredNoise(self._backend, declared)
        return self._noise.planned

    def poison(self, ctx: Context, attacks: Array, batch: Tensors) -> Tensors:
        """Return the batch that a client trains on."""
        assert self._attack is not None
        xp = ctx.xp
        with self._parts.blame("attack", "poison"):
            columns = as_arrays(xp, self._attack.poison(ctx, {**batch}))
            require_among("the batch", batch, columns)
        return batch | {name: xp.where(attacks, new, batch[name]) for name, new in columns.items()}

    def corrupt(
        self, ctx: Context, shared: Shared, inputs: ClientInputs, sending: Sending
    ) -> Sending:
        """Return what a client sends."""
        assert self._attack is not None
        whole, weight, states = sending
        xp, update = ctx.xp, self._exposed(whole)
        ctx = replace(ctx, noise=self._noise.arrays(inputs.noise["attack"]))
        with self._parts.blame("attack", "corrupt"):
            bad, claimed = self._attack.corrupt(ctx, {**update}, weight)
            sent = as_arrays(xp, bad), scalar(xp, "the weight", claimed)
            require_like("the update", update, sent[0])
        update, weight = tree.map(
            lambda new, own: xp.where(inputs.attacks, new, own), sent, (update, weight)
        )
        return Sending(whole | update, weight, states)

    def forge(self, attackers: int, round: Array, honest: Cohort) -> Tensors:
        """Return the arrays that colluding attackers send in place of their own."""
        assert isinstance(self._attack, CohortAttack)
        ctx = replace(self._ctx, round=round)
        honest = honest._replace(updates=self._exposed(honest.updates))
        one = {name: stacked[0] for name, stacked in honest.updates.items()}
        with self._parts.blame("attack", "forge"):
            forged: Tensors = as_arrays(ctx.xp, self._attack.forge(ctx, honest, attackers))
            require_like("the update", one, forged)
        return forged
