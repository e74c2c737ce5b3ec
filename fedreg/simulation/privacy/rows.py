"""Privacy for each row: every client's own epsilon, from the steps that it really takes."""

import bisect
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fedreg.errors import NotOnBackend
from fedreg.protocol import Privacy
from fedreg.simulation.privacy.accounting import PLD_UP_TO, OverBudget, least_noise, quiet
from fedreg.simulation.setup.build import CompiledRound

Steps: TypeAlias = tuple[tuple[float, int], ...]
"""For each phase, the chance of a row in one step, and the number of steps."""


class RowLedger:
    """The accounts of one run's clients."""

    def __init__(self, training: CompiledRound) -> None:
        program, planner, _ = training
        self._population, self._differing = planner.population, program.parts.differing
        declared = [
            self._population.update_of(first).privacy() for first in self._population.firsts
        ]
        self._privacy: list[Any] = [declared[variant] for variant in self._population.variants]
        self._steps = [
            tuple((each.chance, len(each.sizes)) for each in layouts)
            for layouts in planner.layouts.of(np.arange(len(self._population)))
        ]
        self._noise = [each.noise_multiplier for each in self._privacy]
        """Each client's multiplier."""
        self.has_targets = any(each and each.target_epsilon for each in declared)

    def meet_targets(self, visits: Mapping[int, int], rounds: int) -> None:
        """Give some clients, if they have a target, the least noise for so many updates."""
        for client in visits:
            if (privacy := self._privacy[client]).target_epsilon:
                try:
                    noise = _noise_for(privacy, self._taken(client, max(1, visits[client])), rounds)
                except OverBudget as error:
                    raise NotOnBackend(str(error)) from None
                place = self._differing.index(privacy.noise_option)
                self._population.values[client, place] = self._noise[client] = noise

    def by_client(
        self, visits: NDArray[Any], ids: Sequence[str], scores: Mapping[str, dict[str, Any]]
    ) -> dict[str, dict[str, Any]]:
        """Add each client's epsilon, after so many of its updates, to any scores by client."""
        blank = dict.fromkeys(next(iter(scores.values()), ()))
        blank |= {
            "train_examples": 0,
            "test_examples": 0,
            "epsilon": None,
            "noise_multiplier": None,
        }
        found = {id: blank | own for id, own in scores.items()}
        for client, id in enumerate(ids):
            found[id] = found.get(id, blank) | {
                "train_examples": int(self._population.sizes[client]),
                "epsilon": self.spent(client, visits[client], True),
                "noise_multiplier": self._noise[client],
            }
        return found

    def largest(self, visits: NDArray[Any]) -> float:
        """Return the largest epsilon. The quick bound spares most of the slow ones."""
        bounds = [self.spent(client, count, False) for client, count in enumerate(visits)]
        found = 0.0
        for client in np.argsort(bounds)[::-1].tolist():
            if bounds[client] > found:
                found = max(found, self.spent(client, visits[client], True))
        return found

    def spent(self, client: int, visits: int, may_tighten: bool) -> float:
        """Return a client's epsilon after so many of its updates."""
        privacy = self._privacy[client]
        is_tight = may_tighten and privacy.accountant == "pld"
        return epsilon_of(self._taken(client, visits), self._noise[client], privacy.delta, is_tight)

    def _taken(self, client: int, visits: int) -> Steps:
        return tuple((q, int(visits) * n) for q, n in self._steps[client] if visits and n)  # type: ignore[misc]


@functools.lru_cache(maxsize=1 << 16)
def epsilon_of(steps: Steps, noise: float, delta: float, by_pld: bool = False) -> float:
    """Return the epsilon of some Poisson steps, for adding or removing one row."""
    if not steps or not noise:
        return math.inf if steps else 0.0
    import dp_accounting  # It is slow to import.

    orders: Sequence[float] = dp_accounting.rdp.rdp_privacy_accountant.DEFAULT_RDP_ORDERS

    @functools.cache
    def at(place: int) -> float:
        total = sum(count * _divergence(chance, noise, orders[place]) for chance, count in steps)
        return float(dp_accounting.rdp.compute_epsilon([orders[place]], [total], delta)[0])

    # Every order gives a bound. They fall and then rise, so a few show which is the least.
    bound = at(bisect.bisect(range(len(orders) - 1), False, key=lambda n: at(n) < at(n + 1)))
    if not by_pld or bound > PLD_UP_TO:
        return bound
    accountant = dp_accounting.pld.PLDAccountant()
    for chance, count in steps:
        accountant.compose(_event(chance, noise), count)
    return min(bound, float(accountant.get_epsilon(delta)))


@functools.cache
def _noise_for(privacy: Privacy, steps: Steps, rounds: int) -> float:
    by_pld = privacy.accountant == "pld"
    return least_noise(
        lambda noise: epsilon_of(steps, noise, privacy.delta, by_pld), privacy, rounds
    )


@functools.lru_cache(maxsize=1 << 18)
def _divergence(chance: float, noise: float, order: float) -> float:
    import dp_accounting

    with quiet():
        return float(dp_accounting.rdp.RdpAccountant([order]).compose(_event(chance, noise)).rdp[0])


def _event(chance: float, noise: float) -> Any:
    import dp_accounting

    return dp_accounting.PoissonSampledDpEvent(chance, dp_accounting.GaussianDpEvent(noise))
