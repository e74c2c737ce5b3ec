"""The figures of a run that a reader can ask for by name, and which way each of them improves."""

import re
from collections.abc import Iterator

from fedreg.report.row_stats import RowStats
from fedreg.results import scoring
from fedreg.results.record import RunRecord

EPSILONS = ("epsilon", "global_epsilon")
TO_TARGET = "_to_target"
_HIGHER = ("accuracy", "balanced_accuracy", "macro_f1", "auroc")
_LOWER = (
    "loss",
    "rmse",
    "mae",
    "perplexity",
    "wasserstein",
    "frechet_distance",
    scoring.ATTACK_SUCCESS,
)
_COSTS = ("round_ms", "compile_s", "train_s", "bytes_up", "bytes_down", "simulated_s")
_VARIANT = re.compile("^(global|train)_(?!s$)|_(by_client|worst_tenth|client_sd)$")


def names_of(run: RunRecord) -> Iterator[str]:
    """Yield those that a run has."""
    yield from run["metrics"]
    yield from _totals(run)
    if run["scoring"]["target"] is not None:
        yield from (cost + TO_TARGET for cost in scoring.COSTS)


def values_of(row: RowStats, name: str) -> dict[int, float]:
    """Return one by seed, or nothing if any seed lacks it: a mean of the others would flatter."""
    found = {run["seed"]: _value(run, name) for run in row.group.finished}
    known = {seed: value for seed, value in found.items() if value is not None}
    return known if len(known) == len(row.group.runs) else {}


def _value(run: RunRecord, name: str) -> float | None:
    if name in run["metrics"]:
        return scoring.value(run, name)
    if name.startswith("global_") and "untrained_clients" not in run["metrics"]:
        return _value(run, name.removeprefix("global_"))  # It has no other model.
    if name.endswith(TO_TARGET):
        return (scoring.reached(run) or {}).get(name.removesuffix(TO_TARGET))
    return _totals(run).get(name)


def _totals(run: RunRecord) -> dict[str, float]:
    """Return the last round's figures of training, the counters and the times."""
    timing = {k: v for k, v in run["timing"].items() if isinstance(v, float)}
    return {**(run["history"] or [{}])[-1], **run["counters"], **timing}


def sign_of(run: RunRecord, name: str) -> int:
    """Return 1 if more of it is better, -1 if less is, and 0 if that isn't known."""
    base = _VARIANT.sub("", name)
    if name.endswith((TO_TARGET, "_client_sd")) or name in _COSTS:
        return -1
    if run["scores"][:1] == [base]:
        return scoring.direction(run)
    return (base in _HIGHER) - (base in _LOWER)


def is_share(run: RunRecord, name: str) -> bool:
    """Return whether it runs from 0 to 1, and so is shown in percent."""
    base = _VARIANT.sub("", name)
    is_known = base in (*_HIGHER, scoring.ATTACK_SUCCESS) or base.endswith("_accuracy")
    return is_known or (run["is_share"] and run["scores"][:1] == [base])
