"""Runs as DataFrames."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedreg.errors import InputError
from fedreg.results.record import RunRecord

_NAMES = ("id", "label", "algorithm", "aggregator", "backend", "task", "seed", "status")


def of_runs(runs: Sequence[RunRecord]) -> Any:
    """Return a row for each run, with its last metrics and its costs."""

    def figures(run: RunRecord) -> dict[str, Any]:
        sent = {name: run["counters"].get(name) for name in ("bytes_up", "bytes_down")}
        sent |= {k: v for row in run["history"][-1:] for k, v in row.items() if k == "simulated_s"}
        found = {"rounds": run["rounds"], "score": run["score"], **run["metrics"]}
        return {**found, **run["timing"], **sent, "device": run["device"], "error": run["error"]}

    return _frame(runs, [(run, figures(run)) for run in runs])


def of_histories(runs: Sequence[RunRecord]) -> Any:
    """Return a row for each evaluation."""
    return _frame(runs, [(run, row) for run in runs for row in run["history"]])


def _frame(runs: Sequence[RunRecord], rows: Sequence[tuple[RunRecord, Mapping[str, Any]]]) -> Any:
    """Put each run's names, and the options that any run was given or tuned in, before its rows."""
    try:
        import pandas
    except ImportError:
        raise InputError("A DataFrame needs pandas. Install fedreg's extra 'pandas'.") from None
    keys = dict.fromkeys(key for run in runs for key in _settings(run) if key not in _NAMES)
    taken = {name for _, figures in rows for name in figures}
    # A run's figure `rounds` says what the option does.
    keys = {key: None for key in keys if key != "rounds" or key not in taken}
    columns = {key: f"option.{key}" if key in taken else key for key in keys}

    def line(run: RunRecord, figures: Mapping[str, Any]) -> dict[str, Any]:
        names = {name: value for name, value in run.items() if name in _NAMES}
        values = {**_settings(run), **run["options"]}
        return {**names, **{column: values.get(key) for key, column in columns.items()}, **figures}

    return pandas.DataFrame([line(*row) for row in rows])


def _settings(run: RunRecord) -> dict[str, Any]:
    given = {**run["given"], **((run["tuning"] and run["tuning"]["chosen"]) or {})}
    return {key.removeprefix(f"{run['algorithm']}."): value for key, value in given.items()}
