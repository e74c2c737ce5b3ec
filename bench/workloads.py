"""The speed workloads.

FedAvg on Fashion-MNIST's training images in 600 unequal clients, and Federated Reconstruction in
its paper's setting on ratings of MovieLens 100K's shape.
"""

import functools
from typing import NamedTuple

import numpy as np

import fedreg
from fedreg.protocol import Dataset, Examples, Task

CLIENTS = 600
OPTIONS = {"batch_size": 20, "epochs": 1, "client_lr": 0.05}


class Workload(NamedTuple):
    model: str
    clients_per_round: int
    timed_rounds: int


WORKLOADS = {
    "linear": Workload("linear", 100, 50),
    "mlp": Workload("mlp", 50, 20),
    "cnn": Workload("cnn", 10, 5),
}


class UnequalClients(Task):
    """Client sizes are log-normal with sigma 0.6, and 100 on average."""

    def read(self):
        source = fedreg.task("fashion-mnist").dataset
        rng = np.random.default_rng(0)
        shares = np.cumsum(rng.lognormal(sigma=0.6, size=CLIENTS))
        ends = np.round(len(source.train) * shares / shares[-1]).astype(int)
        owners = rng.permutation(np.repeat(np.arange(CLIENTS), np.diff(ends, prepend=0)))
        return Dataset(source.spec, Examples(source.train.columns, owners), source.test)


@functools.cache
def task():
    return UnequalClients()


def cohorts(workload):
    """Yield the same cohorts for every contender."""
    rng = np.random.default_rng(1)
    while True:
        yield rng.choice(CLIENTS, workload.clients_per_round, replace=False)


def build(workload, backend, **options):
    algorithm = fedreg.get(
        "fedavg",
        backend=backend,
        model=workload.model,
        clients_per_round=workload.clients_per_round,
        **OPTIONS,
        **options,
    )
    return algorithm.build(task())


RECON = {
    "factors": 50,
    "clients_per_round": 100,
    "batch_size": 5,
    "recon_epochs": 5,
    "recon_steps": 50,
    "steps": 50,
    "recon_lr": 0.1,
    "client_lr": 0.25,
    "server_lr": 1.0,
}
RECON_ITEMS = {"recon": 1682, "recon-100k": 100_000}


def build_recon(name, backend):
    shape = {"users": 943, "items": RECON_ITEMS[name], "ratings": 100_000}
    ratings = fedreg.task("synthetic-ratings", **shape, max_user_ratings=300, holdout="none")
    return fedreg.get("reconstruction", backend=backend, **RECON).build(ratings)
