"""Runs' records, made by hand."""

from fedreg.results.scoring import scored

MACHINE = {
    "processor": "P",
    "cores": 2,
    "platform": "L",
    "python": "3",
    "numpy": "2",
    "fedreg": "1",
}
RUNTIME = {"device_name": "cpu", "precision": "float32", "execution": "lanes", "threads": 2}


def record(**changes):
    counters = dict.fromkeys(["num_dropped_updates", "num_rejected_rounds", "num_empty_rounds"], 0)
    counters |= {"num_updates": 20, "num_empty_updates": 0, "num_absent_clients": 0}
    options = {"clients_per_round": 2, "rounds": 10, "model": "mlp", "sampling": "fixed"}
    data = {"partition": "iid", "clients": 5, "test_examples": 9, "notes": []}
    run = {
        **dict.fromkeys(["id", "label", "error", "privacy", "tuning", "score", "reached"]),
        **dict.fromkeys(["started", "picture", "mirrors", "code"]),
        "algorithm": "fedavg",
        "backend": "jax",
        "task": "digits",
        "seed": 0,
        "seeds": 1,
        "device": "cpu",
        "status": "ok",
        "options": options | {"score_on": "test"},
        "given": {},
        "aggregator": "mean",
        "weighted": True,
        "notes": [],
        "data": data | {"source_sha256": "a" * 64},
        "rounds": 10,
        "scores": ["accuracy", "loss"],
        "better": "higher",
        "scoring": {"score": "last", "target": None, "baseline": None},
        "metrics": {"accuracy": 0.9, "loss": 0.25},
        "history": [],
        "counters": counters | {"bytes_up": 10_000, "bytes_down": 15_000},
        "timing": {"round_ms": 2.0, "compile_s": 1.0, "contended": False},
        "machine": MACHINE,
        "runtime": RUNTIME,
        "stints": [MACHINE | RUNTIME | {"versions": {"jax": "1"}}],
    }
    return scored(run | changes)


def learning(*values, score="last", target=None, baseline=None, **changes):
    """Return a run that is evaluated every 10 rounds, which take 2 seconds and 300 bytes."""
    history = [
        {"round": 10 * n, "accuracy": each, "loss": 1 - each, "rounds_s": 2.0 * n}
        | {"bytes_up": 100 * n, "bytes_down": 200 * n}
        for n, each in enumerate(values, 1)
    ]
    scoring = {"score": score, "target": target, "baseline": baseline}
    metrics = {"accuracy": values[-1], "loss": 1 - values[-1]}
    return record(**{"history": history, "metrics": metrics, "scoring": scoring} | changes)


def seeds(*finals, **changes):
    """Return one row's runs, by their last scores. None is a seed that diverged."""
    fault = {"status": "diverged", "error": "Too fast."}
    return [
        learning(
            0.1, each or 0.1, seed=seed, seeds=len(finals), **changes | ({} if each else fault)
        )
        for seed, each in enumerate(finals)
    ]
