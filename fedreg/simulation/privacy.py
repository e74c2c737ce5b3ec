"""The privacy that rounds spend, from dp-accounting, for the sampler that really runs."""

import bisect
import contextlib
import functools
import itertools
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedreg.config.run_config import RunConfig
from fedreg.config.settings import OptionId
from fedreg.engine.blame import blame
from fedreg.errors import InputError, NotOnBackend
from fedreg.protocol import CohortAttack, Privacy
from fedreg.protocol.roles import ROLES
from fedreg.results.record import PrivacyTerms
from fedreg.simulation.build import cohort_size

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
class Accountant:
    """The privacy of one client, among `population`, in rounds of `cohort_size`."""

    privacy: Privacy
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
        """Return what an epsilon of this accountant means."""
        terms: PrivacyTerms = {
            "delta": self.privacy.delta,
            "accountant": self.privacy.accountant,
            "neighbours": "add-or-remove-one" if self.poisson else "replace-one",
            "max_epsilon": self.privacy.max_epsilon,
        }
        if self.privacy.target_epsilon:
            terms["target_epsilon"] = self.privacy.target_epsilon
            terms["noise_multiplier"] = self.privacy.noise_multiplier
        if self.void:
            terms["void"] = self.void
        return terms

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
        if self.void:
            return math.inf
        chosen = counters.get("num_chosen_rounds", 0)
        return self.epsilon(counters.get("num_rounds", 0) - chosen, chosen)

    def scores(self, counters: Mapping[str, int]) -> dict[str, float]:
        """Return the epsilon of the scored model, and of the server's if that is another."""
        if self.is_personal:
            return {"epsilon": math.inf, "global_epsilon": self.spent(counters)}
        return {"epsilon": self.spent(counters)}

    def last_round(self) -> int | None:
        """Return the last round within the budget, if there is one."""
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


def accounted(
    config: RunConfig, population: int, pooled: Sequence[str] = (), is_tuned: bool = False
) -> tuple[RunConfig, Accountant | None]:
    """Return a run with the noise that its `target_epsilon` takes, and any accountant of its.

    `pooled` is what it has computed from all clients' rows, and `is_tuned` whether those have
    chosen its settings.
    """
    aggregator = config.parts["aggregator"]
    with blame(config.labels["aggregator"], "privacy"):
        privacy = aggregator.declared().privacy()
    if privacy is None:
        return config, None
    drawn, void = config.parts["sampling"].declaration.accounted_as, _why_void(config)
    if pooled and not void:
        void = f"all clients' rows went into {'; '.join(pooled)}"
    is_everyone = drawn == "unamplified" or config.run.mode != "federated"
    size = population if is_everyone else cohort_size(config.run, population)
    if void and (privacy.max_epsilon or privacy.target_epsilon):
        raise OverBudget(f"No privacy budget can be kept, since {void}.")
    if void:
        privacy = replace(privacy, accountant="rdp")
    void, is_personal = void or _leak(config, is_tuned), config.scored_model == "personal"
    accountant = Accountant(privacy, population, size, drawn == "poisson", void, is_personal)
    if privacy.target_epsilon is None:
        return config, accountant
    if "noise_multiplier" in aggregator.given:
        raise InputError("target_epsilon chooses noise_multiplier, so set only one of them.")
    rounds = privacy.target_rounds or (config.bench.rounds if "bench" in config.parts else None)
    if rounds is None:
        raise InputError("Outside fedreg.bench, target_epsilon needs target_rounds as well.")
    noise = _least_noise(accountant, rounds)
    privacy = replace(privacy, noise_multiplier=noise, target_rounds=rounds)
    config = config.with_value(OptionId("aggregator", "noise_multiplier"), noise)
    return config, replace(accountant, privacy=privacy)


def require_sampler_for_states(config: RunConfig) -> None:
    """Skip a private run whose clients keep a state, if its epsilon would then be wrong."""
    sampler = config.parts["sampling"]
    if sampler.declaration.accounted_as == "unamplified" and not _why_void(config):
        raise NotOnBackend(
            f"There is no privacy guarantee with sampling={sampler.name} if clients keep a state, "
            "since one client's data could then sway many updates. Set sampling=poisson or fixed."
        )


def _why_void(config: RunConfig) -> str | None:
    """Return why the algorithm itself has no guarantee, if it has none."""
    if config.is_asynchronous:
        return "one client's speed decides whose updates share a buffer"
    if config.parts["sampling"].declaration.accounted_as is None:
        return f"sampling={config.parts['sampling'].name} may let one client sway a whole cohort"
    if changed := _changed_since_declared(config.parts["aggregator"].declaration):
        return f"the aggregator has its own {changed}, but doesn't declare its own privacy"
    if "mixing" in config.parts:
        return "mixing puts one client's update into the others'"
    return None


def _changed_since_declared(aggregator: type) -> str | None:
    """Return a method that a subclass has replaced, below the class that declares the privacy."""
    mechanism = (*ROLES["aggregator"].traced.split(), "noise", "client_noise")
    below = itertools.takewhile(lambda base: "privacy" not in vars(base), aggregator.__mro__)
    return next((name for base in below for name in mechanism if name in vars(base)), None)


def _leak(config: RunConfig, is_tuned: bool) -> str | None:
    """These are no part of the algorithm, which keeps the noise and the rounds of its budget."""
    if is_tuned:
        return "its settings were tuned on the clients' own rows, without noise"
    attack = config.parts.get("attack")
    if attack and issubclass(attack.declaration, CohortAttack) and attack.declared().attackers:
        return "the attackers pass on what honest clients sent"
    return None


@functools.cache
def _least_noise(accountant: Accountant, rounds: int) -> float:
    from scipy.optimize import brentq

    target = accountant.privacy.target_epsilon
    assert target is not None

    @functools.cache
    def excess(noise: float) -> float:
        noised = replace(accountant, privacy=replace(accountant.privacy, noise_multiplier=noise))
        return math.log(max(noised.epsilon(rounds), 1e-12) / target)

    low = high = 1.0
    while excess(high) > 0:
        if high >= MOST_NOISE:
            raise OverBudget(
                f"No noise_multiplier up to {MOST_NOISE:,.0f} meets target_epsilon={target:g} in "
                f"{rounds:,} rounds. Raise the target or delta."
            )
        low, high = high, min(4 * high, MOST_NOISE)
    while excess(low) <= 0:
        if low <= LEAST_NOISE:
            return LEAST_NOISE
        low, high = max(low / 2, LEAST_NOISE), low
    root = brentq(excess, low, high, rtol=10 ** -(DIGITS + 1))
    places = DIGITS - 1 - math.floor(math.log10(root))
    noise = round(math.ceil(root * 10**places) / 10**places, places)
    while excess(noise) > 0:
        noise = round(noise + 10**-places, places)
    return float(noise)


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
