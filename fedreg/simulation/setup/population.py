"""How a run's clients differ: in their rows, and in their own values of options."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg import tree
from fedreg.config.run_config import RunConfig
from fedreg.data.federated import Clients, FederatedData
from fedreg.engine.plan import Facts
from fedreg.engine.program.parts import Parts, with_values
from fedreg.protocol import ROW_RANK, Attack, ClientUpdate, random_ranks
from fedreg.protocol.model import LOSS_WEIGHT
from fedreg.protocol.options import as_number, options_of
from fedreg.simulation.setup.client_settings import Settings, from_number
from fedreg.streams import Purpose, Streams


class Population:
    """Some clients. Those with the same values of all options are of one *variant*."""

    def __init__(self, clients: Clients, classes: int, parts: Parts, settings: Settings) -> None:
        """An option that differs, but that `settings` lacks, has the run's value."""
        # Slicing a memory map is several times slower than slicing a plain array.
        self.rows, self.offsets = np.asarray(clients.rows), np.asarray(clients.offsets)
        self.sizes, self.redraw = np.diff(self.offsets), clients.redraw
        self._labels = clients.columns.get("y") if classes else None
        self._classes, self._update, self._names = classes, parts.client_update, parts.differing
        self.values = np.empty((len(self.sizes), len(self._names)))
        """Each client's, in the order of `Parts.differing`."""
        for place, name in enumerate(self._names):
            self.values[:, place] = settings.get(name, as_number(getattr(self._update, name)))
        self.firsts, self.variants = np.zeros(1, int), np.zeros(len(self.sizes), int)
        """Each variant's first client, and each client's variant."""
        if self._names:
            _, self.firsts, variants = np.unique(self.values, True, True, axis=0)
            self.variants = variants.ravel()

    def __len__(self) -> int:
        return len(self.sizes)

    def rows_of(self, client: int) -> NDArray[Any]:
        """Return one client's rows."""
        return self.rows[self.offsets[client] : self.offsets[client + 1]]

    def update_of(self, client: int) -> ClientUpdate:
        """Return the client update with one client's values, as Python's own."""
        options = options_of(type(self._update))
        own = zip(self._names, self.values[client].tolist(), strict=True)
        return with_values(self._update, {k: from_number(options[k], v) for k, v in own})

    def facts(self, clients: NDArray[Any]) -> Facts:
        """Return those of some clients, stacked."""
        counts = np.zeros((len(clients), 2 + self._classes), np.int32)
        counts[:, 0], counts[:, 1] = clients, self.sizes[clients]
        if self._labels is not None and len(clients):
            sizes, width = counts[:, 1], 1 + self._classes
            places = np.repeat(self.offsets[clients] - np.cumsum(sizes) + sizes, sizes)
            labels = self._labels[self.rows[places + np.arange(len(places))]]
            # Each client's first cell takes the tokens without a label.
            cells = labels.T + np.repeat(1 + width * np.arange(len(clients)), sizes)
            found = np.bincount(cells.ravel(), minlength=width * len(clients))
            counts[:, 2:] = found.reshape(-1, width)[:, 1:]
        return Facts(counts, self.values[clients].astype(np.float32) if self._names else ())

    def facts_of(self, client: int) -> Facts:
        """Return those of one client."""
        found: Facts = tree.map(lambda each: each[0, ...], self.facts(np.array([client])))
        return found


def with_columns(config: RunConfig, data: FederatedData, seed: int) -> FederatedData:
    """Add the columns that class weights and poisoning need to all the rows that are trained on."""
    attack = config.parts.get("attack")
    poisons = attack and attack.declaration.poison is not Attack.poison

    def extended(clients: Clients) -> Clients:
        if config.run.class_weight and "y" in clients.columns:
            clients = balanced(clients, data.spec.classes)
        return ranked(clients, seed) if poisons else clients

    return replace(data, train=extended(data.train), server=data.server and extended(data.server))


def balanced(clients: Clients, classes: int) -> Clients:
    """Add a column of n / (classes * n_class), where `classes` counts those that the client has."""
    sizes, owners = _owners(clients)
    cells = owners * classes + clients.columns["y"][clients.rows]
    held, places, counts = np.unique(cells, return_inverse=True, return_counts=True)
    present = np.bincount(held // classes)
    return _with_column(clients, LOSS_WEIGHT, sizes[owners] / (present[owners] * counts[places]))


def ranked(clients: Clients, seed: int) -> Clients:
    """Add the column `ROW_RANK`."""
    sizes, owners = _owners(clients)
    ranks = random_ranks(owners, Streams(seed).at(Purpose.ROW_RANKS))
    return _with_column(clients, ROW_RANK, (ranks + 0.5) / sizes[owners])


def _owners(clients: Clients) -> tuple[NDArray[Any], NDArray[Any]]:
    sizes = np.diff(clients.offsets)
    return sizes, np.repeat(np.arange(len(sizes)), sizes)


def _with_column(clients: Clients, name: str, values: NDArray[Any]) -> Clients:
    column = np.zeros(len(next(iter(clients.columns.values()))), np.float32)
    column[clients.rows] = values
    return replace(clients, columns={**clients.columns, name: column})
