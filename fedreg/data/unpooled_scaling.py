"""Scaling the features without pooling the training rows, as an epsilon needs."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedreg.data.encoding import Scaling
from fedreg.data.federated import Clients
from fedreg.data.scaling import Scale
from fedreg.protocol import Dataset


class Split(NamedTuple):
    """All of a run's rows."""

    train: Clients
    test: Clients | None
    server: Clients | None


def unpooled_scale(
    dataset: Dataset, split: Split, is_own: bool, notes: list[str]
) -> tuple[Split, Scaling]:
    """Scale the rows as `dataset.scaling` says. `is_own` says if the clients are the data's own."""
    places = list(map(int, dataset.standardize or ()))
    if dataset.scaling != "public":
        return _by_client(dataset, split, places, is_own, notes)
    scale = _public(dataset, split.server, places, notes)
    scaled = Split(*(each and _scaled(each, lambda id: scale) for each in split))  # type: ignore[arg-type]
    return scaled, {"places": places, "unseen": [], "default": scale.to_json(), "clients": {}}


def _public(dataset: Dataset, server: Clients | None, places: list[int], notes: list[str]) -> Scale:
    """Return a scale in which no client's row has a say."""
    if dataset.known_scale:
        mean, deviation = np.transpose(dataset.known_scale)
        return Scale(np.array(places), mean, 1 / deviation)
    if server:
        notes.append("The numbers are standardized by the server's rows.")
        scale = Scale.of(server.columns["x"], server.rows, places)
        # What is constant there may well vary among the clients.
        return replace(scale, factor=np.where(scale.factor, scale.factor, 1.0))  # type: ignore[arg-type]
    notes.append(
        "No row may have a say in another's scale, so each number is only squashed, as by a "
        "logarithm. Numbers near 0 and 1 are learnt best, or give server_data to standardize by."
    )
    return Scale(np.array(places), np.zeros(len(places)), np.ones(len(places)), squashes=True)


def _by_client(
    dataset: Dataset, split: Split, places: list[int], is_own: bool, notes: list[str]
) -> tuple[Split, Scaling]:
    """Scale each client by its own training rows, so that no other client changes its update."""
    (train, test, server), rescales = split, dataset.scaling == "client"

    def own_scales(clients: Clients) -> dict[str, Scale]:
        x = clients.columns["x"]
        return {id: Scale.of(x, rows, places, rescales) for id, rows in clients.rows_by_id()}

    known = scales = own_scales(train)
    pooled = Scale.of(train.columns["x"], train.rows, places, rescales)
    names_clients = dataset.test is not None and dataset.test.clients is not None
    if names_clients and test is not None:
        known = own_scales(test) | scales if is_own else scales | own_scales(test)
        test = _scaled(test, known.__getitem__)
    elif test is not None:
        test = _scaled(test, lambda id: pooled)
        if rescales:
            notes.append("The test rows name no client, so all training rows give their scale.")
    scaling: Scaling = {
        "places": places,
        "unseen": [],
        "default": None if rescales and names_clients else pooled.to_json(),
        "clients": {id: scale.to_json() for id, scale in known.items()},
    }
    server = server and _scaled(server, own_scales(server).__getitem__)
    return Split(_scaled(train, scales.__getitem__), test, server), scaling


def _scaled(clients: Clients, scale_of: Callable[[str], Scale]) -> Clients:
    x = clients.columns["x"].astype(np.float32)
    for id, rows in clients.rows_by_id():
        scale_of(id).apply(x, rows)
    return replace(clients, columns={**clients.columns, "x": x})
