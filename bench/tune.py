"""Finds the tasks' default rates: `python -m bench.tune TASK [--data PATH]`.

On a task, every algorithm gets as many settings, each with three seeds, scored on validation data.
The best mean wins, and a setting with a diverged seed can't.
"""

import argparse
import collections
import math
import statistics
from pathlib import Path

import fedreg

SEEDS = 3
CLASSIFICATION = {
    "fedavg": {"client_lr": [0.02, 0.05, 0.1, 0.2, 0.3, 0.5]},
    "flars": {"client_lr": [0.03, 0.1], "eeta": [0.003, 0.01, 0.03]},
    "reconstruction": {"client_lr": [0.02, 0.05, 0.1, 0.2, 0.3, 0.5]},
}
RATINGS = {
    "fedavg": {"client_lr": [0.05, 0.1, 0.25, 0.5], "recon_lr": [0.03, 0.1, 0.3]},
    "flars": {"server_lr": [3, 10, 30, 100], "recon_lr": [0.03, 0.1, 0.3]},
    "reconstruction": {"client_lr": [0.05, 0.1, 0.25, 0.5], "recon_lr": [0.03, 0.1, 0.3]},
}
GENERATION = {"gan": {"client_lr": [0.02, 0.05, 0.1], "generator_lr": [0.0003, 0.001]}}
GRIDS = {
    "digits": CLASSIFICATION,
    "fashion-mnist": CLASSIFICATION,
    "synthetic-ratings": RATINGS,
    "movielens-small": RATINGS,
    "gaussian-mixture": GENERATION,
    "digits-gan": GENERATION,
}


def ranked(runs):
    """Return (mean score, setting) pairs, best first. The score of a diverged setting is NaN."""
    scores = collections.defaultdict(list)
    for run in runs:
        name = run["scores"][0]
        setting = " ".join(
            f"{k}={v}" for k, v in run["given"].items() if k.endswith(("_lr", "eeta"))
        )
        scores[setting].append(run["metrics"][name] if run["status"] == "ok" else math.nan)
    sign = -1 if name == "accuracy" else 1
    means = [(statistics.fmean(values), setting) for setting, values in scores.items()]
    return sorted(means, key=lambda pair: math.inf if math.isnan(pair[0]) else sign * pair[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=GRIDS)
    parser.add_argument("--data", help="a local copy of the task's data")
    arguments = parser.parse_args()
    fixed = {"score_on": "validation", "eval_every": 0, "data": arguments.data}
    grids = GRIDS[arguments.task]
    assert len({math.prod(map(len, grid.values())) for grid in grids.values()}) == 1
    for algorithm, grid in grids.items():
        out = Path("fedreg-results", "tuning", arguments.task, algorithm)
        results = fedreg.bench(
            algorithm, "jax", arguments.task, seeds=SEEDS, out=out, **fixed, **grid
        )
        for score, setting in ranked(results.runs):
            print(f"{arguments.task}  {algorithm}  {setting}  {score:.4f}", flush=True)


if __name__ == "__main__":
    main()
