"""The privacy that rounds spend, from dp-accounting, for the sampler that really runs."""

import bisect
import contextlib
import decimal
import functools
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from fedreg.errors import InputError
from fedreg.protocol import Privacy
from fedreg.results.record import PrivacyTerms

MOST_ROUNDS = 2**30
PLD_UP_TO = 100
"""PLD's time and memory grow with epsilon, so above this the RDP bound stands."""
LEAST_NOISE, MOST_NOISE = 1e-2, 1e4
"""`target_epsilon` looks for its multiplier between these."""
DIGITS = 4
"""A multiplier that it finds has so many significant digits."""


class OverBudget(InputError):
    """A run can't keep to its privacy budget. In a study, that run alone is skipped."""


@dataclass(frozen=True)
class Guarantee:
    """What is known of a run's privacy before it starts. Of privacy for each row, that is all."""

    privacy: Privacy
    void = None  # type: str | None

    def describe(self) -> PrivacyTerms:
        """Return what its epsilon means."""
        terms: PrivacyTerms = {
            "delta": self.privacy.delta,
            "accountant": self.privacy.accountant,
            "neighbours": "add-or-remove-one",
            "max_epsilon": self.privacy.max_epsilon,
        }
        if self.privacy.unit == "row":
            terms["unit"], terms["target_rounds"] = "row", self.privacy.target_rounds
        if self.privacy.target_epsilon:
            terms["target_epsilon"] = self.privacy.target_epsilon
        return terms

    def scores(self, counters: Mapping[str, int]) -> dict[str, float]:
        """Return any epsilon that follows from a run's counters."""
        return {}

    def last_round(self) -> int | None:
        """Return the last round within the budget, if there is one."""
        return self.privacy.target_rounds

    def keyed(self) -> list[Any]:
        """Return what decides the run's noise, but is not among its options."""
        return [{"target_rounds": self.privacy.target_rounds}]


@dataclass(frozen=True)
class Accountant(Guarantee):
    """The privacy of one client, among `population`, in rounds of `cohort_size`."""

    population: int
    cohort_size: int
    poisson: bool
    void: str | None = None
    """Why there is no guarantee, if so. The epsilon that is spent is then infinite."""
    is_personal: bool = False
    """Whether the scored models are the clients' own, which no noise protects."""

    def __post_init__(self) -> None:
        if self.privacy.accountant == "pld" and not self.poisson:
            raise InputError("accountant=pld needs sampling=poisson. For any other, use rdp.")

    def describe(self) -> PrivacyTerms:
        terms = super().describe()
        if not self.poisson:
            terms["neighbours"] = "replace-one"
        if self.privacy.target_epsilon:
            terms["noise_multiplier"] = self.privacy.noise_multiplier
        if self.void:
            terms["void"] = self.void
        return terms

    def keyed(self) -> list[Any]:
        return []

    def epsilon(self, sampled: int, chosen: int = 0) -> float:
        """Return epsilon after some rounds. A chosen cohort gains nothing from sampling."""
        if not sampled and not chosen:
            return 0.0
        if not self.privacy.noise_multiplier:
            return math.inf
        import dp_accounting  # It is slow to import.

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
        if self.void:
            return math.inf
        chosen = counters.get("num_chosen_rounds", 0)
        return self.epsilon(counters.get("num_rounds", 0) - chosen, chosen)

    def scores(self, counters: Mapping[str, int]) -> dict[str, float]:
        return as_scores(self.spent(counters), self.is_personal)

    def last_round(self) -> int | None:
        limit = self.privacy.max_epsilon
        ends = [] if limit is None else [self._last_within(limit)]
        if self.privacy.target_epsilon and self.privacy.target_rounds:
            ends.append(self.privacy.target_rounds)
        return min(ends, default=None)

    def _last_within(self, limit: float) -> int:
        if (first := self.epsilon(1)) > limit:
            raise OverBudget(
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


@functools.cache
def noise_for_target(accountant: Accountant, rounds: int) -> float:
    """Return the least multiplier that meets `target_epsilon` in so many rounds."""
    privacy = accountant.privacy

    def epsilon(noise: float) -> float:
        return replace(accountant, privacy=replace(privacy, noise_multiplier=noise)).epsilon(rounds)

    return least_noise(epsilon, privacy, rounds)


def as_scores(epsilon: float, is_personal: bool) -> dict[str, float]:
    """Return the epsilon of the scored model, and of the server's if that is another."""
    return {"epsilon": math.inf, "global_epsilon": epsilon} if is_personal else {"epsilon": epsilon}


def least_noise(epsilon: Callable[[float], float], privacy: Privacy, rounds: int) -> float:
    """Return the least multiplier whose `epsilon` is within the target."""
    import dp_accounting

    target, epsilon = privacy.target_epsilon, functools.cache(epsilon)
    assert target is not None

    class LowerBound:
        """What the search needs of an accountant. Its event is the multiplier's logarithm."""

        ledger = dp_accounting.NoOpDpEvent()

        def compose(self, event: float) -> Any:
            return SimpleNamespace(get_epsilon=lambda delta: epsilon(math.exp(event)))

    if epsilon(MOST_NOISE) > target:
        raise OverBudget(
            f"No noise_multiplier up to {MOST_NOISE:,.0f} meets target_epsilon={target:g} in "
            f"{rounds:,} rounds. Raise the target or delta."
        )
    if epsilon(LEAST_NOISE) <= target:
        return LEAST_NOISE
    bracket = dp_accounting.ExplicitBracketInterval(math.log(LEAST_NOISE), math.log(MOST_NOISE))
    found = dp_accounting.calibrate_dp_mechanism(LowerBound, float, target, privacy.delta, bracket)
    upward = decimal.Context(DIGITS, decimal.ROUND_CEILING)
    return float(upward.create_decimal(math.exp(found)))


@functools.cache
def _rdp_of(event: Any, poisson: bool) -> Any:
    import dp_accounting

    relations = dp_accounting.NeighboringRelation
    relation = relations.ADD_OR_REMOVE_ONE if poisson else relations.REPLACE_ONE
    with quiet():
        return dp_accounting.rdp.RdpAccountant(neighboring_relation=relation).compose(event)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hide the warning for each RDP order that is left out, which only loosens the bound."""
    logger, root = logging.getLogger("absl"), logging.getLogger()
    level, handlers = logger.level, root.handlers[:]
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
        root.handlers = handlers  # absl adds one to a program that has none.
