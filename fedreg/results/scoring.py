"""A run's score, what it took to reach a target, and whether it is the baseline."""

import contextlib
import math
import statistics
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from fedreg.errors import InputError, suggest
from fedreg.results.record import RunRecord, Scoring, is_key_for, written

FINISHED = ("ok", "diverged")
"""A run with such a status has its metrics, and counts in every mean."""
COSTS = ("rounds", "seconds", "bytes", "bytes_up", "bytes_down", "simulated_s")
"""What a run spends. Only one with `devices` has the last."""


class Yardstick(NamedTuple):
    """What a score is held against: that of a model which needs no training."""

    score: str
    metric: str
    better: str
    model: str


_BIGRAM = "a bigram model, which sees only the last token"
ATTACK_SUCCESS = "attack_success"
"""The metric of an attack that has a goal."""
YARDSTICKS = (
    Yardstick("accuracy", "bigram_accuracy", "higher", _BIGRAM),
    Yardstick(
        "accuracy",
        "baseline_accuracy",
        "higher",
        "always predicting the most common training class (a client's own, for a personal model)",
    ),
    Yardstick("perplexity", "bigram_perplexity", "lower", _BIGRAM),
    Yardstick("rmse", "baseline_rmse", "lower", "always predicting the mean training label"),
)


def yardstick_of(score: str, runs: Iterable[RunRecord]) -> Yardstick | None:
    """Return the first of a score's that any of some runs has."""
    known = {name for run in runs for name in run["metrics"]}
    return next((each for each in YARDSTICKS if each.score == score and each.metric in known), None)


def scored(run: RunRecord) -> RunRecord:
    """Return a record with the `score` and `reached` that its `scoring` gives."""
    if run["status"] not in FINISHED or not run["scores"]:
        return run
    if run["status"] == "ok" and (sign := _sign_of_blowing_up(run["metrics"])):
        is_attacked = run["counters"].get("num_attacker_updates")
        advice = "The attack may be the cause." if is_attacked else "Try a lower learning rate."
        run = {**run, "status": "diverged", "error": f"It has blown up: {sign}. {advice}"}
    spent = reached(run)
    kept = spent and {k: v for k, v in spent.items() if k not in ("bytes_up", "bytes_down")}
    return {**run, "score": value(run, run["scores"][0]), "reached": kept}


def _sign_of_blowing_up(metrics: Mapping[str, Any]) -> str | None:
    """Return what shows that a run has diverged, though its weights are still finite."""
    if constant := metrics.get("baseline_rmse"):
        rmse = metrics.get("rmse", 0)  # It can overflow before the loss does.
        is_far = rmse is None or rmse > 10 * constant
        return "its rmse is over ten times that of a constant" if is_far else None
    # The built-in losses start near the logarithm of the number of classes.
    loss = metrics.get("loss") or 0
    return f"its loss is {loss:.3g}" if "accuracy" in metrics and loss > 1000 else None


def require_reachable(
    metric: str, target: float | None, bounds: tuple[float, float] | None = None
) -> None:
    """Refuse a target that is out of the metric's range, such as a percentage."""
    low, high = bounds or ((0, 1) if metric == "accuracy" else (-math.inf, math.inf))
    if target is not None and not low <= target <= high:
        raise InputError(f"target={target:g} can't be met: {metric} runs from {low:g} to {high:g}.")


def rescored(run: RunRecord, changes: Mapping[str, Any]) -> RunRecord:
    """Return a record as it would be with other values of the options in `SCORING`."""
    if run["scores"]:
        if not run["better"] and (changes.get("score") == "best" or "target" in changes):
            raise InputError(f"The task didn't say which way {run['scores'][0]} improves.")
        require_reachable(run["scores"][0], changes.get("target"))
    given = {key: v for key, v in run["given"].items() if not is_key_for(key, (*changes,))}
    given |= {key: value for key, value in changes.items() if value is not None}
    scoring = typing.cast(Scoring, {**run["scoring"], **changes})
    return scored({**run, "given": given, "scoring": scoring})


def require_baseline(runs: Sequence[RunRecord]) -> None:
    """Refuse a `baseline` that names no run."""
    for name in {run["scoring"]["baseline"] for run in runs}:
        if name is not None and not any(is_named(run, name) for run in runs):
            names = {n for r in runs for n in (r["label"], r["algorithm"], r["aggregator"]) if n}
            raise InputError(f"baseline={name} fits no run. {suggest(name, names)}")


def is_named(run: RunRecord, name: str) -> bool:
    """Return whether a `baseline` is a run's label, or some of its names and settings."""
    words = {run["algorithm"], run["aggregator"], *map(_comparable, written(run["given"]))}
    return name == run["label"] or set(map(_comparable, name.split())) <= words


def value(run: RunRecord, metric: str) -> float | None:
    """Return a metric, over the evaluations that count for the run's score."""
    values = [row.get(metric) for row in _counted(run)]
    return None if not values or None in values else statistics.fmean(values)  # type: ignore[arg-type]


def epsilon_of(run: RunRecord, name: str = "epsilon") -> float | None:
    """Return a private run's epsilon. Pooled data and a personal score void it."""
    if not run["privacy"] or name not in run["metrics"]:
        return None
    is_personal = name == "epsilon" and "untrained_clients" in run["metrics"]
    spent = run["metrics"][name]
    return math.inf if spent is None or run.get("pooled") or is_personal else spent


def costs(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a run had spent at an evaluation."""
    sent = row["bytes_up"] + row["bytes_down"]
    spent = {"rounds": row["round"], "seconds": row["rounds_s"], "bytes": sent}
    return spent | {name: row[name] for name in COSTS if name not in spent and name in row}


def _counted(run: RunRecord) -> list[Mapping[str, Any]]:
    rule = run["scoring"]["score"]
    if rule == "last":
        return [run["metrics"]]
    if rule == "best":
        return sorted(_with_score(run), key=lambda row: -direction(run) * row[run["scores"][0]])[:1]
    return list(run["history"][-int(rule.removeprefix("last:")) :])


def reached(run: RunRecord) -> dict[str, Any] | None:
    """Return what a run had spent when it first met its target, if it did."""
    target = run["scoring"]["target"]
    if target is None:
        return None
    for row in _with_score(run):
        if direction(run) * (row[run["scores"][0]] - target) >= 0:
            return costs(row)
    return None


def _with_score(run: RunRecord) -> list[Mapping[str, Any]]:
    rows = run["history"] if run["better"] else ()
    return [row for row in rows if row.get(run["scores"][0]) is not None]


def direction(run: RunRecord) -> int:
    """Return 1 if a higher score is better, -1 if a lower one is, and 0 if that isn't known."""
    return {"higher": 1, "lower": -1}.get(run["better"] or "", 0)


def _comparable(word: str) -> str | tuple[str, float]:
    """Return a word so that `mu=1` equals `mu=1.0`, and `shuffle=True` equals `shuffle=true`."""
    key, equals, text = word.partition("=")
    with contextlib.suppress(ValueError):
        if equals and math.isfinite(float(text)):
            return key, float(text)
    return f"{key}={text.lower()}" if text.lower() in ("true", "false") else word
