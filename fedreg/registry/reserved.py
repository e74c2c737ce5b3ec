"""The built-in names that no plugin may take: those of release 1.

No plugin can already have one of these. Any built-in name that is added later may be somebody's,
and yields to it. So this table never grows.
"""

_RESERVED = {
    "role": "client_update aggregator server_update evaluation model attack",
    "algorithm": (
        "fedadagrad fedadam fedavg fedprox fedsgd fedyogi flars gan reconstruction scaffold "
        "tff-fedavg tff-reconstruction"
    ),
    "client_update": (
        "fedprox-client fedsgd-client flars-client gan-client local-sgd reconstruction-client "
        "reconstruction-test scaffold-client test-set tff-fedavg-client tff-reconstruction-client"
    ),
    "aggregator": ("clip dp krum mean median quantize trimmed-mean"),
    "server_update": (
        "flars-server gan-server scaffold-server server-adagrad server-adam server-sgd server-yogi"
    ),
    "attack": ("alie label-flip nan noise sign-flip"),
    "model": ("cnn gan-conv gan-mlp lenet linear mf mlp"),
    "task": (
        "classification digits digits-gan emnist emnist-gan fashion-mnist fashion-mnist-gan "
        "gaussian-mixture generation movielens-100k movielens-1m movielens-small ratings "
        "regression synthetic-ratings"
    ),
    "backend": ("jax tf tff"),
}


def is_reserved(kind: str, name: str) -> bool:
    """Return whether a name is fedreg's alone."""
    return name in _RESERVED.get(kind, "").split()
