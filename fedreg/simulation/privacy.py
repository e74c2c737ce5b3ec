"""The privacy that rounds spend, from dp-accounting, for the sampler that really runs."""

import bisect
import contextlib
import functools
import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedreg.config.run_config import RunConfig
from fedreg.engine.blame import blame
from fedreg.errors import InputError
from fedreg.protocol import Privacy
from fedreg.results.record import PrivacyTerms
from fedreg.simulation.build import cohort_size

MOST_ROUNDS = 2**30
PLD_UP_TO = 100
"""PLD's time and memory grow with epsilon, so above this the RDP bound stands."""


@dataclass(frozen=True)
class Accountant:
    """The privacy of one client, among `population`, in rounds of `cohort_size`."""

    privacy: Privacy
    population: int
    cohort_size: int
    poisson: bool

    def __post_init__(self) -> None:
        if self.privacy.accountant == "pld" and not self.poisson:
            raise InputError("accountant=pld needs sampling=poisson. For a fixed size, use rdp.")

    def describe(self) -> PrivacyTerms:
        """Return what an epsilon of this accountant means."""
        return {
            "delta": self.privacy.delta,
            "accountant": self.privacy.accountant,
            "neighbours": "add-or-remove-one" if self.poisson else "replace-one",
            "max_epsilon": self.privacy.max_epsilon,
        }

    def epsilon(self, sampled: int, chosen: int = 0) -> float:
        """Return epsilon after some rounds. A chosen cohort gains nothing from sampling."""
        if not sampled and not chosen:
            return 0.0
        if not self.privacy.noise_multiplier:
            return math.inf
        import dp_accounting  # Slow to import, and absent from some workers.

        events = self._events()
        some, everyone = (_rdp_of(event, self.poisson) for event in events)
        # The bound for a large sample of a fixed size can exceed that for no sampling at all.
        total = np.minimum(some.rdp, everyone.rdp) * sampled + everyone.rdp * chosen
        bound, _ = dp_accounting.rdp.compute_epsilon(some.orders, total, self.privacy.delta)
        if self.privacy.accountant == "rdp" or bound > PLD_UP_TO:
            return float(bound)
        accountant = dp_accounting.pld.PLDAccountant()
        for event, count in zip(events, (sampled, chosen), strict=True):
            if count:
                accountant.compose(event, count)
        return min(float(bound), float(accountant.get_epsilon(self.privacy.delta)))

    def spent(self, counters: Mapping[str, int]) -> float:
        """Return the epsilon of a run with these counters."""
        chosen = counters.get("num_chosen_rounds", 0)
        return self.epsilon(counters.get("num_rounds", 0) - chosen, chosen)

    def last_round(self) -> int | None:
        """Return the last round within `max_epsilon`, if there is such a limit."""
        limit = self.privacy.max_epsilon
        if limit is None:
            return None
        if (first := self.epsilon(1)) > limit:
            raise InputError(
                f"One round already spends epsilon {first:.3g}, over max_epsilon={limit:g}. Raise "
                "noise_multiplier, or lower clients_per_round."
            )
        within = 1
        while within < MOST_ROUNDS and self.epsilon(2 * within) <= limit:
            within *= 2
        return within + bisect.bisect(range(within + 1, 2 * within), limit, key=self.epsilon)

    def _events(self) -> tuple[Any, Any]:
        import dp_accounting

        if self.poisson:
            noise = dp_accounting.GaussianDpEvent(self.privacy.noise_multiplier)
            chance = self.cohort_size / self.population
            return dp_accounting.PoissonSampledDpEvent(chance, noise), noise
        # Replacing one client can move the sum by twice the bound on an update.
        noise = dp_accounting.GaussianDpEvent(self.privacy.noise_multiplier / 2)
        sizes = self.population, self.cohort_size
        return dp_accounting.SampledWithoutReplacementDpEvent(*sizes, noise), noise


def accountant_of(config: RunConfig, population: int) -> Accountant | None:
    """Return a run's accountant, if its aggregator adds noise for privacy."""
    with blame(config.labels["aggregator"], "privacy"):
        privacy = config.parts["aggregator"].declared().privacy()
    if privacy is None:
        return None
    size = cohort_size(config.run, population)
    return Accountant(privacy, population, size, config.run.sampling == "poisson")


@functools.cache
def _rdp_of(event: Any, poisson: bool) -> Any:
    import dp_accounting

    relations = dp_accounting.NeighboringRelation
    relation = relations.ADD_OR_REMOVE_ONE if poisson else relations.REPLACE_ONE
    with _quiet():
        return dp_accounting.rdp.RdpAccountant(neighboring_relation=relation).compose(event)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Hide the warning for each RDP order that is left out, which only loosens the bound."""
    logger, root = logging.getLogger("absl"), logging.getLogger()
    level, handlers = logger.level, root.handlers[:]
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
        root.handlers = handlers  # absl adds one to a program that has none.
