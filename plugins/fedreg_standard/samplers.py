"""The built-in samplers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import Pool, Sampler, Tree, option


class Fixed(Sampler):
    """A cohort of one size, in which every client is as likely as any other."""

    accounted_as = "fixed"

    def sample(self, state: Tree, pool: Pool, count: int) -> NDArray[Any]:
        return pool.draw(count)


class Poisson(Sampler):
    """Each client on its own, with the same chance, so that the cohort's size varies."""

    accounted_as = "poisson"

    def sample(self, state: Tree, pool: Pool, count: int) -> NDArray[Any]:
        # A binomial size and then a uniform subset is the same as one coin for each client.
        population = len(pool.sizes)
        return pool.draw(pool.rng.binomial(population, count / population))


class BySize(Sampler):
    """Clients in proportion to their numbers of examples, without replacement."""

    accounted_as = "unamplified"

    def sample(self, state: Tree, pool: Pool, count: int) -> NDArray[Any]:
        return pool.draw(count, pool.sizes)


class PowerOfChoice(Sampler):
    """Those with the highest loss, among candidates that are drawn by size (Cho et al., 2022)."""

    task_kinds = ("classification", "regression", "ratings")
    accounted_as = "unamplified"

    candidates: int | None = option(
        None, "The clients to ask for their loss; none is twice those to choose.", at_least=1
    )

    def sample(self, state: Tree, pool: Pool, count: int) -> NDArray[Any]:
        if self.candidates is not None and self.candidates < count:
            raise InputError(
                f"candidates={self.candidates} is fewer than the {count} clients to choose. Raise "
                "it, or lower clients_per_round."
            )
        candidates = pool.draw(self.candidates or 2 * count, pool.sizes)
        # A NaN goes last, and a tie to the candidate that was drawn first.
        return candidates[np.argsort(-pool.losses(candidates), kind="stable")[:count]]


BY_NAME = {"fixed": Fixed, "poisson": Poisson, "by-size": BySize, "power-of-choice": PowerOfChoice}
