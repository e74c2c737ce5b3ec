"""`class_weight=balanced`: a factor for each training row's loss, from its client's own rows."""

from dataclasses import replace

import numpy as np

from fedreg.data.clients import Clients
from fedreg.protocol import Model
from fedreg.protocol.method_typos import mentions
from fedreg.protocol.model import LOSS_WEIGHT
from fedreg.registry.code_hashes import is_fedregs


def balanced(clients: Clients, classes: int) -> Clients:
    """Add a column of n / (classes * n_class), where `classes` counts those that the client has."""
    sizes = np.diff(clients.offsets)
    owners = np.repeat(np.arange(len(sizes)), sizes)
    cells = owners * classes + clients.columns["y"][clients.rows]
    held, places, counts = np.unique(cells, return_inverse=True, return_counts=True)
    present = np.bincount(held // classes)
    factors = np.zeros(len(clients.columns["y"]), np.float32)
    factors[clients.rows] = sizes[owners] / (present[owners] * counts[places])
    return replace(clients, columns={**clients.columns, LOSS_WEIGHT: factors})


def obstacle(model: Model) -> str | None:
    """Return which method of a plugin's would leave the factors out, if any would."""
    usual = ("forward", "gradients", "measure")
    for name in usual:
        method = getattr(model, name)
        if not is_fedregs(method) and not mentions(method, *usual):
            return f"The model's own {name} never calls Model.measure, which applies class_weight."
    return None
