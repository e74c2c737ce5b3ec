"""Finds the tasks' default rates: `python -m bench.tune TASK [ALGORITHM ...] [--data PATH]`.

On a task, every algorithm gets as many settings, each with three seeds, scored on validation data.
Of those within 0.5% of the best mean, the one with the lowest rates wins, as the least likely to
diverge. A setting with a diverged seed can't win.
"""

import argparse
import collections
import math
import statistics
from pathlib import Path

import fedreg

SEEDS, TOLERANCE = 3, 0.005
CLIENT_RATES = {"client_lr": [0.02, 0.05, 0.1, 0.2, 0.3, 0.5]}
CLASSIFICATION = {
    "fedavg": CLIENT_RATES,
    "flars": {"client_lr": [0.03, 0.1], "eeta": [0.003, 0.01, 0.03]},
    "reconstruction": CLIENT_RATES,
    "fedsgd": {"client_lr": [0.05, 0.1, 0.2, 0.3, 0.5, 1]},
    "fedadam": {"client_lr": [0.03, 0.1], "server_lr": [0.003, 0.01, 0.03]},
    "fedyogi": {"client_lr": [0.03, 0.1], "server_lr": [0.003, 0.01, 0.03]},
    "fedadagrad": {"client_lr": [0.03, 0.1], "server_lr": [0.01, 0.03, 0.1]},
    "fedprox": CLIENT_RATES,
    "scaffold": CLIENT_RATES,
}
RATINGS = {
    "fedavg": {"client_lr": [0.05, 0.1, 0.25, 0.5], "recon_lr": [0.03, 0.1, 0.3]},
    "flars": {"client_lr": [0.25], "server_lr": [3, 10, 30, 100], "recon_lr": [0.03, 0.1, 0.3]},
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


def means(runs):
    """Return each setting's mean score, in the grid's order. It is NaN if a seed diverged."""
    scores = collections.defaultdict(list)
    for run in runs:
        rates = (f"{k}={v}" for k, v in run["given"].items() if k.endswith(("_lr", "eeta")))
        score = run["metrics"][run["scores"][0]] if run["status"] == "ok" else math.nan
        scores[" ".join(rates)].append(score)
    return {setting: statistics.fmean(values) for setting, values in scores.items()}


def winner(scores, higher_is_better):
    best = (max if higher_is_better else min)(filter(math.isfinite, scores.values()))
    return next(key for key, score in scores.items() if abs(score - best) <= TOLERANCE * best)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=GRIDS)
    parser.add_argument("algorithms", nargs="*", help="all, by default")
    parser.add_argument("--data", help="a local copy of the task's data")
    arguments = parser.parse_args()
    fixed = {"score_on": "validation", "eval_every": 0, "data": arguments.data}
    grids = GRIDS[arguments.task]
    assert len({math.prod(map(len, grid.values())) for grid in grids.values()}) == 1
    for algorithm in arguments.algorithms or grids:
        out = Path("fedreg-results", "tuning", arguments.task, algorithm)
        results = fedreg.bench(
            algorithm, "jax", arguments.task, seeds=SEEDS, out=out, **fixed, **grids[algorithm]
        )
        scores = means(results.runs)
        chosen = winner(scores, results.runs[0]["scores"][0] == "accuracy")
        for setting, score in scores.items():
            print(algorithm, setting, f"{score:.4f}", "chosen" * (setting == chosen), flush=True)


if __name__ == "__main__":
    main()
