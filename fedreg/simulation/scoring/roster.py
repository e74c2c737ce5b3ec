"""Who a run's test clients are: which training client each of them is, and whether it attacks."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.federated import Clients, FederatedData
from fedreg.simulation.scoring.personal import FRESH


class Roster:
    """One run's. Without test data, it has only `owners`."""

    def __init__(self, data: FederatedData, attackers: NDArray[Any], is_federated: bool) -> None:
        self._data, self._attackers, self._is_federated = data, attackers, is_federated
        has_ids = data.test and data.test.ids is not None
        self.are_trained = bool(has_ids) and data.tested == "training clients"
        """Whether the test clients are the training clients."""
        self.has_attackers = self.are_trained and bool(attackers.any())

    @property
    def test(self) -> Clients:
        assert self._data.test is not None
        return self._data.test

    @functools.cached_property
    def owners(self) -> dict[str, int]:
        """By id, each training or test client's place among the training clients, or `FRESH`."""
        train, test = self._data.train, self._data.test
        assert train.ids is not None
        # Under a baseline's mode there is one model, with which every client is scored.
        other = FRESH if self._is_federated else 0
        tested = dict.fromkeys(() if test is None or test.ids is None else test.ids.tolist(), other)
        return tested | {id: place for place, id in enumerate(train.ids.tolist())}

    @functools.cached_property
    def is_honest(self) -> NDArray[Any]:
        """For each test client. An attacker's own model is one that it has poisoned itself."""
        if not self.has_attackers:
            return np.ones(len(self.test), bool)
        return np.array([not self._attacks(id) for id, _ in self.test.rows_by_id()])

    def rows(self) -> dict[str, NDArray[Any]]:
        """Return, by id, the test rows of each client that has any."""
        return {id: rows for id, rows in self.test.rows_by_id() if len(rows)}

    def listed(self, figures: Mapping[str, NDArray[Any]]) -> dict[str, dict[str, float | None]]:
        """List the test clients, and the training clients too if they are the same population."""
        data, trained = self._data, {}
        if data.tested == "training clients" and self._is_federated:
            trained = {id: len(rows) for id, rows in data.train.rows_by_id()}
        tested = {id: (at, len(rows)) for at, (id, rows) in enumerate(self.test.rows_by_id())}
        found: dict[str, dict[str, float | None]] = {}
        for id in {**trained, **tested}:
            place, size = tested.get(id, (None, 0))
            found[id] = {"train_examples": trained.get(id, 0), "test_examples": size}
            for name, values in figures.items():
                is_missing = place is None or values[place] is np.ma.masked
                found[id][name] = None if is_missing else float(values[place])
            if self.has_attackers:
                found[id]["attacker"] = int(self._attacks(id))
        return found

    def _attacks(self, id: str) -> bool:
        return self.owners[id] != FRESH and bool(self._attackers[self.owners[id]])
