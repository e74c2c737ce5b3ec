"""The speed workloads, and the files that give every contender the same data, weights and cohorts.

They are FedAvg on images in unequal clients, and Federated Reconstruction in its paper's setting.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

import fedreg
from fedreg.protocol import Dataset, Examples
from fedreg.streams import Purpose, Streams

BACKENDS = "jax", "tf", "torch"
OURS = *BACKENDS, "module"
CLIENTS = 600
FEDAVG = {"batch_size": 20, "epochs": 1, "client_lr": 0.05}
RECON = {
    "factors": 50,
    "batch_size": 5,
    "recon_epochs": 5,
    "recon_steps": 50,
    "steps": 50,
    "recon_lr": 0.1,
    "client_lr": 0.25,
    "server_lr": 1.0,
}
ITEMS = 1682
KERNELS = {
    "linear": {"dense0": ((784, 10), 1)},
    "mlp": {"dense0": ((784, 200), 1), "dense1": ((200, 200), 1), "dense2": ((200, 10), 1)},
    "cnn": {
        "conv0": ((3, 3, 1, 32), 26),
        "conv1": ((3, 3, 32, 64), 24),
        "dense0": ((12 * 12 * 64, 128), 1),
        "dense1": ((128, 10), 1),
    },
    "resnet": {
        "stem": ((3, 3, 1, 16), 28),
        "block0a": ((3, 3, 16, 16), 28),
        "block0b": ((3, 3, 16, 16), 28),
        "block1a": ((3, 3, 16, 32), 14),
        "block1b": ((3, 3, 32, 32), 14),
        "block1skip": ((1, 1, 16, 32), 14),
        "block2a": ((3, 3, 32, 64), 7),
        "block2b": ((3, 3, 64, 64), 7),
        "block2skip": ((1, 1, 32, 64), 7),
        "dense0": ((64, 10), 1),
    },
}
"""Each layer's kernel, and the side of its output."""


class Workload(NamedTuple):
    model: str
    clients_per_round: int
    timed_rounds: int
    """On a CPU. With none, the workload is only for a GPU."""
    peers: tuple[str, ...] = ()
    is_own: bool = False
    """Whether fedreg gets the model as a user writes it, in Flax, Keras or PyTorch."""
    algorithm: str = "fedavg"
    aggregator: str = "mean"
    more: tuple[tuple[str, object], ...] = ()
    """Further options of fedreg's."""
    server_steps: int = 1
    """So many rounds are timed as one, so that every workload of the mlp has 50 updates."""
    ours: tuple[str, ...] = BACKENDS
    """fedreg's contenders. `module` is the PyTorch module on the back end `jax`."""

    @property
    def flops(self):
        """Of a round. A layer has two gradients to find, but the first has only its weights'."""
        products = [math.prod(shape) * side**2 for shape, side in KERNELS[self.model].values()]
        return 2 * self.clients_per_round * 60_000 / CLIENTS * (3 * sum(products) - products[0])


PEERS = "fedjax", "drjax", "pfl", "tff", "flwr"
OPACUS = "opacus", "opacus-ghost"
PRIVATE = ("clip", 1.0), ("noise_multiplier", 1.0), ("noise_seed", 0)
UNEQUAL = "devices", "lognormal"
WORKLOADS = {
    "linear": Workload("linear", 100, 10, PEERS),
    "mlp": Workload("mlp", 50, 10, PEERS),
    "own-mlp": Workload("mlp", 50, 10, is_own=True, ours=("torch", "module")),
    "batch-norm": Workload("mlp", 50, 10, more=(("batch_norm", True),)),
    "median": Workload("mlp", 50, 10, aggregator="median"),
    "krum": Workload("mlp", 50, 10, aggregator="krum"),
    "quantize": Workload("mlp", 50, 10, more=(("compressor", "quantize"),)),
    "scaffold": Workload("mlp", 50, 10, ("pfl",), algorithm="scaffold"),
    "dp-sgd": Workload("mlp", 50, 5, OPACUS, algorithm="dp-sgd", more=PRIVATE),
    "topk": Workload("mlp", 50, 10, more=(("compressor", "topk"),)),
    "fedbuff-50": Workload("mlp", 50, 10, algorithm="fedbuff", more=(("buffer_size", 50), UNEQUAL)),
    "fedbuff-10": Workload("mlp", 50, 10, algorithm="fedbuff", more=(UNEQUAL,), server_steps=5),
    "fedavg-10": Workload("mlp", 10, 10, server_steps=5),
    # DrJAX takes a minute a round.
    "cnn": Workload("cnn", 10, 5, ("fedjax", "pfl", "tff", "flwr")),
    "own-cnn": Workload("cnn", 10, 5, is_own=True, ours=OURS),
    "resnet": Workload("resnet", 10, 5, ("pfl", "flwr"), is_own=True, ours=OURS),
    "resnet18": Workload("resnet18", 10, 0, ("pfl",), is_own=True, ours=("torch", "module")),
    "recon": Workload("mf", 100, 10, ("tff",), algorithm="reconstruction"),
}


def owners(rows, clients):
    """Return each row's client. Sizes are log-normal with sigma 0.6."""
    rng = np.random.default_rng(0)
    shares = np.cumsum(rng.lognormal(sigma=0.6, size=clients))
    ends = np.round(rows * shares / shares[-1]).astype(int)
    return rng.permutation(np.repeat(np.arange(clients), np.diff(ends, prepend=0)))


def fashion_mnist():
    source = fedreg.task("fashion-mnist").dataset
    train = Examples(source.train.columns, owners(len(source.train), CLIENTS))
    return Dataset(source.spec, train, source.test)


def ratings(users=943, count=100_000):
    """Return made-up ratings, by default in the shape of MovieLens 100K."""
    shape = {"users": users, "items": ITEMS, "ratings": count, "max_user_ratings": 300}
    return fedreg.task("synthetic-ratings", **shape, holdout="none").dataset


def initial_weights(model):
    rng, weights = np.random.default_rng(0), {}
    if model == "mf":
        weights["items/embedding"] = rng.uniform(-0.05, 0.05, (ITEMS, RECON["factors"]))
    for name, (shape, _) in KERNELS.get(model, {}).items():
        *window, inputs, outputs = shape
        bound = math.sqrt(6 / (math.prod(window) * (inputs + outputs)))
        weights[f"{name}/kernel"] = rng.uniform(-bound, bound, shape)
        if model == "resnet" and window:
            weights[f"{name}_norm/scale"], name = np.ones(outputs), f"{name}_norm"
        weights[f"{name}/bias"] = np.zeros(outputs)
    return {name: np.float32(value) for name, value in weights.items()}


def export(folder, images, ratings):
    """Save two data sets and every model's weights, for the contenders."""
    for name, dataset in {"images": images, "ratings": ratings}.items():
        splits = {"train": dataset.train.columns, "test": getattr(dataset.test, "columns", {})}
        arrays = {f"{split}/{k}": v for split, each in splits.items() for k, v in each.items()}
        np.savez(folder / name, clients=dataset.train.clients, **arrays)
    for model in {each.model for each in WORKLOADS.values()}:
        np.savez(folder / model, **initial_weights(model))


def case(name, folder, device="cpu", **changes):
    """Return all that a contender is told of a workload. `changes` are fedreg's options."""
    workload = WORKLOADS[name]._asdict()
    is_recon = name == "recon"
    options = {key: workload[key] for key in ("clients_per_round", "aggregator")}
    return workload | {
        "data": str(folder / ("ratings.npz" if is_recon else "images.npz")),
        "weights": str(folder / f"{workload['model']}.npz"),
        "options": (RECON if is_recon else FEDAVG) | options | dict(workload["more"]) | changes,
        "device": device,
    }


def cohorts(case):
    """Yield the cohorts that fedreg samples with seed 0. Every peer is given these."""
    with np.load(case["data"]) as file:
        population, size = file["clients"].max() + 1, case["options"]["clients_per_round"]
    for round in itertools.count(1):
        rng = Streams(0).at(Purpose.COHORT, round)
        yield sorted(rng.choice(population, size, replace=False).tolist())
