"""The attackers' side of a round, as pure functions for an engine to compile."""

from collections.abc import Mapping
from dataclasses import replace

from fedreg import tree
from fedreg.engine.plan import ClientInputs
from fedreg.engine.program.framework import DeclaredNoise, Framework
from fedreg.engine.program.parts import Parts
from fedreg.engine.program.records import Shared
from fedreg.engine.program.stages import Sending
from fedreg.engine.program.validation import as_arrays, require_among, require_like, scalar
from fedreg.protocol import Array, ArraySpec, Attack, Cohort, CohortAttack, Context, Noise, Tensors


class AttackProgram:
    """An attack's methods, applied to attackers alone. Without an attack they change nothing."""

    def __init__(self, backend: Framework, ctx: Context, parts: Parts) -> None:
        self._backend, self._ctx, self._parts = backend, ctx, parts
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
                self._noise = DeclaredNoise(self._backend, self._attack.noise(self._ctx, update))
        return self._noise.planned

    def poison(self, shared: Shared, batch: Tensors) -> Tensors:
        """Return the batch that a client trains on."""
        assert self._attack is not None
        round, attacks = shared.round, shared.attacks
        xp = self._ctx.xp
        with self._parts.blame("attack", "poison"):
            columns = as_arrays(xp, self._attack.poison(replace(self._ctx, round=round), {**batch}))
            require_among("the batch", batch, columns)
        return batch | {name: xp.where(attacks, new, batch[name]) for name, new in columns.items()}

    def corrupt(self, shared: Shared, inputs: ClientInputs, sending: Sending) -> Sending:
        """Return what a client sends."""
        assert self._attack is not None
        update, weight, states = sending
        ctx = replace(
            self._ctx, round=shared.round, noise=self._noise.arrays(inputs.noise["attack"])
        )
        xp = ctx.xp
        with self._parts.blame("attack", "corrupt"):
            bad, claimed = self._attack.corrupt(ctx, {**update}, weight)
            sent = as_arrays(xp, bad), scalar(xp, "the weight", claimed)
            require_like("the update", update, sent[0])
        update, weight = tree.map(
            lambda new, own: xp.where(inputs.attacks, new, own), sent, (update, weight)
        )
        return Sending(update, weight, states)

    def forge(self, attackers: int, round: Array, honest: Cohort) -> Tensors:
        """Return the update that colluding attackers send."""
        assert isinstance(self._attack, CohortAttack)
        ctx = replace(self._ctx, round=round)
        one = {name: stacked[0] for name, stacked in honest.updates.items()}
        with self._parts.blame("attack", "forge"):
            forged: Tensors = as_arrays(ctx.xp, self._attack.forge(ctx, honest, attackers))
            require_like("the update", one, forged)
        return forged
