"""Grouping the runs that differ only in their seed, and the rows that share their test examples."""

import collections
import math
import re
import statistics
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from fedreg.notes import Note, warning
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


DAGGER = "\N{DAGGER}"


def examples_of(groups: Sequence[SeedGroup]) -> list[Hashable]:
    """Return a key for each row, which two rows share if they have the same scored examples."""
    runs = [(group.finished or group.runs)[0] for group in groups]
    partial = [run["metrics"] for run in runs if "scored_examples" in run["metrics"]]
    has_checksums = all("scored_checksum" in metrics for metrics in partial)
    is_by_client = any(group.is_personal for group in groups)
    keys = [
        (
            run["data"].get("source_sha256"),
            _selection(run, has_checksums),
            is_by_client and _attackers(run),
        )
        for run in runs
    ]
    checksums = [run["metrics"].get("scored_checksum") for run in runs]
    # Beside older records too, checksums that differ keep their rows apart.
    counts = collections.Counter(
        key for key, each in set(zip(keys, checksums, strict=True)) if each
    )
    return [(key, counts[key] > 1 and each) for key, each in zip(keys, checksums, strict=True)]


def _attackers(run: RunRecord) -> float:
    """Return their share of the clients. Beside personal models, their test rows aren't scored."""
    is_attacked = run["counters"].get("num_attacker_updates") and run["clients_file"]
    return float((is_attacked and option_of(run, "attack", "attackers")) or 0)


def _selection(run: RunRecord, has_checksums: bool) -> Hashable:
    """Return what stands for the part of the test rows that was scored. None is all of them."""
    if has_checksums or "scored_by" not in run:
        return run["metrics"].get("scored_checksum")
    return tuple(run["scored_by"])


def marks_of(groups: Sequence[SeedGroup]) -> list[str]:
    """Return each row's dagger with the number of its examples. If all agree, no row has one."""
    keys = {
        place: key
        for place, (group, key) in enumerate(zip(groups, examples_of(groups), strict=True))
        if group.finished and group.first["data"]["test_examples"]
    }
    marks = {key: f"{DAGGER}{n}" for n, key in enumerate(dict.fromkeys(keys.values()), 1)}
    return [marks[keys[p]] if p in keys and len(marks) > 1 else "" for p in range(len(groups))]


def explained(groups: Sequence[SeedGroup], marks: Sequence[str]) -> Iterator[Note]:
    """Yield a warning for each marked row, which says what its mark stands for."""
    runs = {place: groups[place].finished[0] for place, mark in enumerate(marks) if mark}
    # The data's hash also covers the training rows, and how the features were read and scaled.
    has_other_data = len({run["data"]["source_sha256"] for run in runs.values()}) > 1
    cause = "different examples, or with other data," if has_other_data else "different examples"
    is_by_client = any(group.is_personal for group in groups)
    for place, run in runs.items():
        but = ", but for the attackers'" if is_by_client and _attackers(run) else ""
        yield warning(
            f"{marks[place]} marks a score on {_counted(run)}{but}. "
            f"Rows with another mark were scored on {cause} and can't be compared with it."
        ).about(place)


def _counted(run: RunRecord) -> str:
    metrics = run["metrics"]
    rows = f"{run['data']['test_examples']:,} {option_of(run, 'task', 'score_on')} rows"
    if "scored_examples" in metrics:
        return f"{metrics['scored_examples']:,} of the {rows}"
    return f"the evaluation's own choice of the {rows}" if "scored_checksum" in metrics else rows
