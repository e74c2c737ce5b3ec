"""Short runs, whose weights and scores under release 1 are in `weights.npz`. Never edit a case."""

import numpy as np

import fedreg

ROUNDS = 3


def blobs(kind="classification", shape=(4,)):
    rng = np.random.default_rng(1)
    y = np.arange(100) % 3
    x = rng.normal(size=(3, *shape))[y] + rng.normal(size=(100, *shape))
    return fedreg.task(kind, data={"x_train": x, "y_train": y}, clients=6)


def ratings():
    return fedreg.task("synthetic-ratings", users=20, items=12, ratings=200)


LINEAR = {"model": "linear", "clients_per_round": 5, "batch_size": 4}
MF = {"factors": 3, "clients_per_round": 5, "batch_size": 2}
GAN = {"generator_hidden": 4, "discriminator_hidden": 4, "batch_size": 8}
BUILT_IN = {
    **{
        name: (name, blobs, LINEAR)
        for name in ("fedavg", "fedprox", "fedadam", "fedyogi", "fedadagrad", "scaffold", "flars")
    },
    "fedsgd": ("fedsgd", blobs, {"model": "linear", "clients_per_round": 5}),
    "reconstruction": ("reconstruction", ratings, MF),
    "gan": ("gan", lambda: "gaussian-mixture", GAN),
    "fedavg-ratings": ("fedavg", ratings, MF),
    "flars-ratings": ("flars", ratings, MF | {"flars.server_lr": 1}),
    "regression": ("fedavg", lambda: blobs("regression"), LINEAR),
    "mlp": ("fedavg", lambda: "digits", {"hidden": 3, "client_momentum": 0.5}),
    "local": ("reconstruction", blobs, LINEAR | {"local": "dense0/bias"}),
    "dropouts": ("fedavg", blobs, LINEAR | {"client_dropout": 0.3, "sampling": "poisson"}),
    **{
        name: ("fedavg", blobs, LINEAR | {"aggregator": name})
        for name in ("median", "trimmed-mean", "krum", "clip", "quantize", "dp")
    },
    **{
        name: ("fedavg", blobs, LINEAR | {"attack": name, "attackers": 0.34})
        for name in ("sign-flip", "noise", "label-flip", "nan", "alie")
    },
}
THIRD_PARTY = {
    "ditto": ("ditto", lambda: "heart-disease", {}),
    "ditto-set": (
        "ditto",
        lambda: fedreg.task("heart-disease", scaling=0.3),
        {"precision": 0.5, "metric": 0.02, "frozen": 0.2, "augment": 0.1},
    ),
    "fedbuff": ("fedbuff", lambda: "heart-disease", {"mixing": 0.4, "deadline": 2}),
}


def outcome(case, backend, **more):
    """Return the weights, scores and counters after some rounds."""
    algorithm, task, options = (BUILT_IN | THIRD_PARTY)[case]
    process = fedreg.get(algorithm, backend, **options | more).build(task(), seed=7)
    state = process.initialize()
    for _ in range(ROUNDS):
        state, _ = process.next(state)
    groups = {"weights": state.weights, "scores": process.evaluate(state), "counts": state.counters}
    return {f"{g}/{k}": np.asarray(v) for g, each in groups.items() for k, v in each.items()}
