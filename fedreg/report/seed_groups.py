"""Grouping the runs that differ only in their seed, and their means."""

import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from fedreg.results import scoring
from fedreg.results.merging import setting_of
from fedreg.results.migrations import upgraded
from fedreg.results.record import RunRecord, option_of


class Estimate(NamedTuple):
    """A mean over `n` seeds, and half its 95% interval (Student's t) or else their deviation."""

    mean: float | None
    interval: float | None
    n: int


def estimate(found: Iterable[float | None], spread: str = "ci") -> Estimate:
    """Return the estimate from the values that are there. The `spread` sd is their deviation."""
    values = [each for each in found if each is not None]
    if len(values) < 2:
        return Estimate(values[0] if values else None, None, len(values))
    if spread == "sd":
        return Estimate(statistics.fmean(values), statistics.stdev(values), len(values))
    from scipy.special import stdtrit  # Slow to import, and needed only with several seeds.

    error = statistics.stdev(values) / math.sqrt(len(values))
    interval = float(stdtrit(len(values) - 1, 0.975)) * error
    return Estimate(statistics.fmean(values), interval, len(values))


@dataclass(frozen=True, eq=False)
class SeedGroup:
    """The runs that differ only in their seed."""

    runs: Sequence[RunRecord]

    @property
    def first(self) -> RunRecord:
        return self.runs[0]

    @property
    def ok(self) -> list[RunRecord]:
        return [run for run in self.runs if run["status"] == "ok"]

    @property
    def is_central(self) -> bool:
        return bool(option_of(self.first, "run", "mode") == "central")

    @property
    def is_personal(self) -> bool:
        return any("untrained_clients" in run["metrics"] for run in self.runs)

    @property
    def seeds(self) -> int:
        """How many runs it should have. A study that was cut off has fewer."""
        return self.first["seeds"]

    @property
    def finished(self) -> list[RunRecord]:
        """The runs that came to their end, diverged or not."""
        return [run for run in self.runs if run["status"] in scoring.FINISHED]

    def values(self, name: str) -> dict[int, float]:
        """Return a metric by seed, at the evaluations that count, or nothing if any run lacks it.

        A mean without the seeds that went wrong would flatter.
        """
        found = {run["seed"]: scoring.value(run, name) for run in self.finished}
        known = {seed: value for seed, value in found.items() if value is not None}
        return known if len(known) == len(self.runs) else {}

    def metric(self, name: str) -> Estimate:
        """Return the mean of `values`."""
        return estimate(self.values(name).values())

    def timing(self, name: Literal["round_ms", "compile_s"]) -> Estimate:
        """Return a time of the finished runs."""
        return estimate(run["timing"][name] for run in self.finished)

    @property
    def is_contended(self) -> bool:
        return any(run["timing"]["contended"] for run in self.finished)


Tables: TypeAlias = Mapping[tuple[str, str], Sequence[SeedGroup]]
"""Rows by their task and their main metric."""


def groups_by_task(runs: Sequence[RunRecord]) -> Tables:
    """Group runs by task and main metric, and then by all but the seed.

    A run that has no metric, since it never started, joins the first of its task.
    """
    runs = list(map(upgraded, runs))
    firsts = {run["task"]: run["scores"][0] for run in reversed(runs) if run["scores"]}
    settings = list(map(setting_of, runs))
    own = {
        each: run["scores"][0] for each, run in zip(settings, runs, strict=True) if run["scores"]
    }
    groups: dict[tuple[str, str], dict[tuple[str, str], list[RunRecord]]] = {}
    for setting, run in zip(settings, runs, strict=True):
        table = run["task"], own.get(setting) or firsts.get(run["task"], "")
        groups.setdefault(table, {}).setdefault((setting, run.get("folder", "")), []).append(run)
    tables: dict[tuple[str, str], list[SeedGroup]] = {}
    for (task, metric), rows in groups.items():
        # A model's own loss is another quantity than the usual one.
        losses = {run["own_loss"] for each in rows.values() for run in each if run["metrics"]}
        for each in rows.values():
            loss = next(filter(None, (run["own_loss"] for run in each)), None)
            if loss and len(losses) > 1:
                each = [_with_loss_named(run, f"loss of {loss}") for run in each]
            name = next((run["scores"][0] for run in each if run["scores"]), metric)
            tables.setdefault((task, name), []).append(SeedGroup(each))
    return tables


def _with_loss_named(run: RunRecord, name: str) -> RunRecord:
    def renamed(key: str) -> str:
        return re.sub(
            "^(global_)?loss(?=$|_by_client|_worst_tenth|_client_sd)",
            lambda m: (m[1] or "") + name,
            key,
        )

    metrics, initial, *history = (
        {renamed(key): value for key, value in row.items()}
        for row in (run["metrics"], run["initial"] or {}, *run["history"])
    )
    scores = [*map(renamed, run["scores"])]
    return {**run, "metrics": metrics, "initial": initial, "history": history, "scores": scores}
