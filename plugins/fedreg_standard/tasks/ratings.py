"""The tasks of ratings: the user's own, and made-up ones that need no download."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from fedreg import InputError
from fedreg.data import read_ratings
from fedreg.protocol import Arrays, Dataset, DataSpec, Examples, Task, option

PAPER = {
    "run.model": "mf",
    "run.evaluation": "reconstruction-test",
    "bench.rounds": 500,
    "bench.eval_every": 50,
    "run.clients_per_round": 100,
    "client_update.batch_size": 5,
    "client_update.steps": 50,
    "client_update.client_lr": 0.05,
    "recon_lr": 0.3,
    "flars.client_update.client_lr": 0.25,
    "flars.server_update.server_lr": 30,
    "flars.recon_lr": 0.1,
    "reconstruction.client_update.client_lr": 0.1,
}
"""The setting of Singhal et al., with the rates tuned on movielens-small."""


class RatingsTask(Task):
    """The base of the ratings tasks."""

    kind = "ratings"
    defaults: ClassVar[Mapping[str, Any]] = PAPER
    tuned = ("fedavg", "flars", "reconstruction")
    search: ClassVar[Mapping[str, Sequence[Any]]] = {
        "client_lr": (0.05, 0.1, 0.25, 0.5),
        "recon_lr": (0.03, 0.1, 0.3),
    }

    # The users are the clients, so there is nothing to partition.
    partition: ClassVar[str] = "auto"  # type: ignore[misc]
    clients: ClassVar[None] = None  # type: ignore[misc]
    alpha: ClassVar[None] = None  # type: ignore[misc]
    shards_per_client: ClassVar[int] = 2  # type: ignore[misc]
    holdout = "clients"
    min_item_ratings: int = option(1, "Leave out items with fewer ratings.", at_least=1)
    max_user_ratings: int | None = option(
        None, "Keep so many of a user's ratings, drawn by split_seed.", at_least=1
    )

    def read(self) -> Dataset:
        return self._thinned(self._common_items(self.read_all()))

    def read_all(self) -> Dataset:
        """Return the ratings before any are left out."""
        raise NotImplementedError

    def _common_items(self, dataset: Dataset) -> Dataset:
        if self.min_item_ratings == 1:
            return dataset
        counts = np.bincount(dataset.train.columns["item"], minlength=dataset.spec.items)
        common = counts >= self.min_item_ratings
        if not common.any():
            raise InputError(
                f"min_item_ratings={self.min_item_ratings}, but no item has over {counts.max()}."
            )
        numbers = np.cumsum(common, dtype=np.int32) - 1

        def kept(examples: Examples) -> Examples:
            rows = examples.take(common[examples.columns["item"]])
            return Examples({**rows.columns, "item": numbers[rows.columns["item"]]}, rows.clients)

        note = (
            f"Left out: {(~common).sum():,} items with under {self.min_item_ratings} ratings "
            f"({counts[~common].sum():,} rows)."
        )
        spec = replace(dataset.spec, items=int(common.sum()))
        test = None if dataset.test is None else kept(dataset.test)
        pooled = (*dataset.pooled, "which items are common enough (set min_item_ratings=1)")
        ids = dataset.encoding.get("items") or list(map(str, range(dataset.spec.items)))
        encoding = {**dataset.encoding, "items": list(itertools.compress(ids, common))}
        train, notes = kept(dataset.train), (*dataset.notes, note)
        return Dataset(spec, train, test, notes, pooled=pooled, encoding=encoding)

    def _thinned(self, dataset: Dataset) -> Dataset:
        most = self.max_user_ratings
        if most is None:
            return dataset
        rng = np.random.default_rng(self.split_seed)

        def kept(examples: Examples) -> Examples:
            assert examples.clients is not None
            order = np.lexsort((rng.random(len(examples)), examples.clients))
            users = examples.clients[order]
            return examples.take(
                np.sort(order[np.arange(len(users)) - users.searchsorted(users) < most])
            )

        train, test = kept(dataset.train), None if dataset.test is None else kept(dataset.test)
        lost = len(dataset.train) + len(dataset.test or ()) - len(train) - len(test or ())
        notes = [f"Left out: {lost:,} ratings of users with over {most}."] if lost else []
        return replace(dataset, train=train, test=test, notes=(*dataset.notes, *notes))


class Ratings(RatingsTask):
    """Your own ratings, from the table given with --data: user, item and rating."""

    data: Path | Arrays | None = None  # type: ignore[assignment]
    test_data: Path | Arrays | None = None  # type: ignore[assignment]
    decimal: Literal["auto", "point", "comma"] = option("auto", "A text table's decimal mark.")
    separator: str = option("auto", "What separates its columns, such as comma or tab.")
    header: Literal["auto", "true", "false", "two"] = option(
        "auto", "Whether it has a header. If not, its columns are user, item, rating."
    )
    encoding: str | None = option(None, "Its encoding. none detects UTF-8, UTF-16 and cp1252.")
    summary_row: Literal["error", "drop", "keep"] = option(
        "error", "What to do with rows that look like totals."
    )
    sheet: str | None = option(None, "A workbook's sheet, if several have data.")

    def read_all(self) -> Dataset:
        if self.data is None:
            raise InputError("The task ratings needs a file: add --data FILE.csv.")
        dataset = read_ratings(
            self.data,
            self.test_data,
            decimal=self.decimal,
            separator=self.separator,
            header=self.header,
            encoding=self.encoding,
            summary_row=self.summary_row,
            sheet=self.sheet,
        )
        if dataset.test and len(np.unique(dataset.test.columns["item"])) == dataset.spec.items:
            return replace(dataset, pooled=())
        return replace(dataset, pooled=("the list of items (give test data that has every item)",))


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
