"""What the built-in tasks' rates were searched for, by the studies bench/tune-*.toml."""

CLASSIFIERS = (
    *("fedavg", "fedsgd", "fedprox", "scaffold", "feddyn", "moon", "flars", "reconstruction"),
    *("fedadam", "fedyogi", "fedadagrad", "fednova", "qfedavg", "fedlc", "fedsam"),
    *("pfedme", "per-fedavg", "apfl", "fedproto", "fedala", "fedrod"),
    *("ifca", "fedbuff", "fedasync"),
    *("local-only", "fedper", "lg-fedavg", "fedbn", "fedrep", "fedbabu", "ditto"),
)
CLIENT_RATES = {"client_lr": (0.02, 0.05, 0.1, 0.2, 0.3, 0.5)}
