"""Ratings of low rank, plus known noise."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fedreg import InputError
from fedreg.protocol import Dataset, DataSpec, Examples, option
from fedreg_standard.tasks.ratings import PAPER, RatingsTask

MEAN, RANK, NOISE = 3.5, 3, 0.5
SIGNAL = 0.9
"""The standard deviation of the low-rank part, which gives a constant a realistic RMSE."""


class SyntheticRatings(RatingsTask):
    """3.5, plus a matrix of rank 3, plus noise of standard deviation 0.5. Needs no download."""

    is_public = True
    defaults: ClassVar[Mapping[str, Any]] = PAPER | {
        "bench.rounds": 200,
        "bench.eval_every": 10,
        "run.clients_per_round": 20,
        "client_update.client_lr": 0.1,
        "flars.server_update.server_lr": 10,
        "flars.recon_lr": 0.3,
        "reconstruction.client_update.client_lr": 0.25,
    }

    users: int = option(500, "Users.", at_least=1, at_most=10**7)
    items: int = option(200, "Items.", at_least=1, at_most=10**7)
    ratings: int = option(30_000, "Ratings, give or take.", at_least=1, at_most=10**8)

    def read_all(self) -> Dataset:
        if self.data or self.test_data:
            raise InputError(
                "synthetic-ratings brings its own data. For your file, use -t ratings."
            )
        rng = np.random.default_rng(0)
        shares = rng.lognormal(sigma=0.6, size=self.users)
        sizes = np.clip(np.round(self.ratings * shares / shares.sum()), 1, self.items).astype(int)
        user = np.repeat(np.arange(self.users), sizes)
        item = np.concatenate([rng.choice(self.items, size, replace=False) for size in sizes])
        tastes, traits = rng.normal(size=(self.users, RANK)), rng.normal(size=(self.items, RANK))
        # The first taste is much the same for all users: some items are simply better.
        tastes[:, 0] = 1 + 0.3 * tastes[:, 0]
        signal = SIGNAL * (tastes[user] * traits[item]).sum(axis=1) / np.sqrt(RANK)
        y = MEAN + signal + NOISE * rng.normal(size=len(user))
        columns = {"item": item.astype(np.int32), "y": y.astype(np.float32)}
        return Dataset(DataSpec((), items=self.items), Examples(columns, user))
