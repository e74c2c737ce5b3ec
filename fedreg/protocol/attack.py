"""Faulty clients, to test an aggregator against."""

import math
from collections.abc import Mapping

from fedreg.protocol.context import Context
from fedreg.protocol.options import option
from fedreg.protocol.parts import RunPart
from fedreg.protocol.records import Array, ArraySpec, Cohort, Noise, Tensors


class Attack(RunPart):
    """What a fixed set of clients does wrong. Its methods apply to those clients alone."""

    attackers: float = option(0.2, "The share of all clients that attack.", at_least=0, at_most=1)

    def count(self, population: int) -> int:
        """Return how many clients attack: the nearest whole number to the share."""
        return math.floor(round(self.attackers * population, 6) + 0.5)

    def obstacle(self, ctx: Context) -> str | None:
        if self.attackers and not self.count(ctx.population):
            return f"attackers={self.attackers:g} of {ctx.population:,} is no client. Raise it."
        return None

    def poison(self, ctx: Context, batch: Tensors) -> Tensors:
        """Return the columns that an attacker trains on in place of its batch's."""
        return {}

    def noise(self, ctx: Context, update: Mapping[str, ArraySpec]) -> Mapping[str, Noise]:
        """Declare arrays to draw for each attacker and round: `ctx.noise` in `corrupt`."""
        return {}

    def corrupt(self, ctx: Context, update: Tensors, weight: Array) -> tuple[Tensors, Array]:
        """Return the update and the weight that an attacker sends in place of its own."""
        return update, weight


class CohortAttack(Attack):
    """Attackers that see the round's honest updates, and collude."""

    def obstacle(self, ctx: Context) -> str | None:
        if self.attackers and ctx.cohort_size == 1:
            return "With one update a round, the attackers see no honest one, and can do nothing."
        return super().obstacle(ctx)

    def forge(self, ctx: Context, honest: Cohort, attackers: int) -> Tensors:
        """Return the update that all of the round's attackers send. `honest` is never empty."""
        raise NotImplementedError
