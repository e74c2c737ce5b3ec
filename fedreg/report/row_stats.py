"""The figures of one row of a table, and how far it is from its baseline or another back end."""

import functools
import json
import statistics
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fedreg.report.scored_examples import examples_of, marks_of
from fedreg.report.seed_groups import Estimate, SeedGroup, estimate
from fedreg.results.record import BOOKKEEPING, RunRecord
from fedreg.results.scoring import (
    ATTACK_SUCCESS,
    COSTS,
    epsilon_of,
    is_named,
    reached,
    yardstick_of,
)


class Agreement(NamedTuple):
    """The largest absolute difference in any weight, over the seeds that two rows share."""

    other: int
    difference: float
    pairs: int


def agreements(rows: Sequence[SeedGroup]) -> list[Agreement | None]:
    """Compare each row with the first that computes the same by other code."""
    firsts: dict[str, int] = {}
    found: list[Agreement | None] = []
    for place, row in enumerate(rows):
        other = firsts.setdefault(_computation(row.first), place) if row.ok else place
        ours, theirs = row.first, rows[other].first
        is_apart = (ours["backend"], ours["algorithm"]) != (theirs["backend"], theirs["algorithm"])
        # Each framework draws its own dropout, so those runs are not the same computation.
        gaps = _gaps(row, rows[other]) if is_apart and not ours["random"] else []
        found.append(Agreement(other, max(gaps), len(gaps)) if gaps else None)
    return found


def _computation(run: RunRecord) -> str:
    options = {k: v for k, v in run["options"].items() if k not in (*BOOKKEEPING, "client_update")}
    client = run["options"].get("client_update") if "client_update" in run["given"] else None
    return json.dumps([run["mirrors"] or run["algorithm"], client, options], sort_keys=True)


def _gaps(row: SeedGroup, other: SeedGroup) -> list[float]:
    theirs = {(run["seed"], run["data"].get("sha256")): run for run in other.ok}
    gaps = []
    for run in row.ok:
        if (twin := theirs.get((run["seed"], run["data"].get("sha256")))) is None:
            continue
        try:
            one, two = _weights(run), _weights(twin)
        except (OSError, KeyError, safetensors.SafetensorError):
            continue  # results.json may have travelled alone.
        # A Keras model and a Flax one have other names, and start from other weights.
        if {k: v.shape for k, v in one.items()} == {k: v.shape for k, v in two.items()}:
            gaps.append(max(float(np.abs(one[k] - two[k]).max(initial=0)) for k in one))
    return gaps


def _weights(run: RunRecord) -> dict[str, NDArray[Any]]:
    return safetensors.numpy.load_file(Path(run["home"], run["weights"] or ""))


def baselines_of(rows: Sequence[SeedGroup]) -> list[SeedGroup | None]:
    """Return each row's baseline, which has its back end and scored examples. It may be itself."""
    comparable: dict[Hashable, list[SeedGroup]] = {}
    for row, examples in zip(rows, examples_of(rows), strict=True):
        if row.first["data"]:
            comparable.setdefault((row.first["backend"], examples), []).append(row)
    found = {row: baseline for peers in comparable.values() for row, baseline in _among(peers)}
    return [found.get(row) for row in rows]


def name_of(run: RunRecord) -> str:
    """Return the `baseline` that stands for a run's method."""
    return run["label"] or f"{run['algorithm']} {run['aggregator']}"


def _among(peers: Sequence[SeedGroup]) -> list[tuple[SeedGroup, SeedGroup | None]]:
    """Return each of some comparable rows with its baseline: the most alike that has its name."""
    default = name_of(peers[0].first)

    @functools.cache
    def named(name: str) -> _Candidates:
        found = [each for each in peers if is_named(each.first, name)]
        # A labelled entry is a contender of its own, even if it has the baseline's algorithm.
        return _Candidates([each for each in found if each.first["label"] in (None, name)] or found)

    pairs = []
    for row in peers:
        candidates = named(row.first["scoring"]["baseline"] or default)
        is_everyone = len(candidates.conditions) == len(peers)
        pairs.append((row, peers[0] if is_everyone else candidates.nearest(row)))
    used = dict.fromkeys(baseline for row, baseline in pairs if baseline not in (row, None))
    # A row that has the baseline's name, but is no other's baseline, is a contender itself.
    return [
        (row, next(iter(used)) if baseline is row and used and row not in used else baseline)
        for row, baseline in pairs
    ]


class _Candidates:
    """The rows that have the baseline's name."""

    def __init__(self, rows: Sequence[SeedGroup]) -> None:
        self.conditions = {row: _conditions(row) for row in rows}
        self._known = frozenset().union(*self.conditions.values())
        self._exact = {conditions: row for row, conditions in reversed(self.conditions.items())}

    def nearest(self, row: SeedGroup) -> SeedGroup | None:
        if row in self.conditions:
            return row
        own = _conditions(row) & self._known  # Any other is equally far from them all.
        return self._exact.get(own) or min(
            self.conditions, key=lambda each: len(own ^ self.conditions[each]), default=None
        )


def difference(row: SeedGroup, baseline: SeedGroup | None, metric: str) -> Estimate:
    """Return the score less that of another row, over the seeds that both have run."""
    if baseline is None or baseline is row:
        return estimate(())
    ours, theirs = row.values(metric), baseline.values(metric)
    return estimate(score - theirs[seed] for seed, score in ours.items() if seed in theirs)


def _conditions(row: SeedGroup) -> frozenset[str]:
    run = row.first
    given = (f"{key}={value}" for key, value in run["given"].items())
    return frozenset([*given, f"from {run.get('folder')}"])


@dataclass(frozen=True)
class RowStats:
    """One setting's seeds, among the other rows of its task."""

    group: SeedGroup
    place: int
    scores: Sequence[str]
    """The main metric, and those to show beside it."""
    baseline: int | None
    """The place of the row that it is compared with, which may be its own."""
    difference: Estimate
    agreement: Agreement | None
    mark: str
    """A dagger and a number, if the table's rows were not all scored on the same examples."""

    @property
    def score(self) -> Estimate:
        return self.group.metric(self.scores[0])

    @property
    def by_client(self) -> Estimate:
        return self.group.metric(f"{self.scores[0]}_by_client")

    @property
    def worst_tenth(self) -> Estimate:
        return self.group.metric(f"{self.scores[0]}_worst_tenth")

    @property
    def client_sd(self) -> Estimate:
        return self.group.metric(f"{self.scores[0]}_client_sd")

    def epsilon(self, name: str = "epsilon") -> float | None:
        """Return the seeds' largest, since it is a bound. It is infinite if nothing is covered."""
        spent = [epsilon_of(run, name) for run in self.group.finished]
        return max((each for each in spent if each is not None), default=None)

    @property
    def updates(self) -> float | None:
        """How many updates the server got in a whole run."""
        return estimate(run["counters"]["num_updates"] for run in self.group.finished).mean

    @property
    def frozen_bytes(self) -> int | None:
        """What each client downloads once."""
        return next((run["runtime"].get("frozen_bytes") for run in self.group.finished), None)

    def a_round(self, *counters: str) -> float | None:
        """Return the mean of some counters' sum in one round."""
        each = [sum(r["counters"][n] for n in counters) / r["rounds"] for r in self.group.finished]
        return statistics.fmean(each) if each else None

    @property
    def simulated_s(self) -> Estimate:
        """The simulated time of a whole run, if it has `devices`."""
        return estimate(
            row.get("simulated_s") for r in self.group.finished for row in r["history"][-1:]
        )

    @property
    def device(self) -> str | None:
        return "+".join(sorted({run["device"] for run in self.group.runs if run["device"]})) or None

    @property
    def reached(self) -> int:
        """How many seeds reached the target."""
        return sum(bool(run["reached"]) for run in self.group.finished)

    @property
    def to_target(self) -> dict[str, Estimate] | None:
        """None unless all seeds reached it: a mean over the quicker ones would flatter."""
        if self.reached < self.group.seeds:
            return None
        spent = [reached(run) or run["reached"] or {} for run in self.group.finished]
        return {cost: estimate(each.get(cost) for each in spent) for cost in COSTS}


def rows_of(groups: Sequence[SeedGroup]) -> list[RowStats]:
    """Return the rows of one task."""
    scores = next((each.first["scores"] for each in groups if each.first["scores"]), ["score"])
    found, places = [], {group: place for place, group in enumerate(groups)}
    for group, baseline, agreement, mark in zip(
        groups, baselines_of(groups), agreements(groups), marks_of(groups), strict=True
    ):
        gain = difference(group, baseline, scores[0])
        place = places[baseline] if baseline else None
        found.append(RowStats(group, places[group], scores, place, gain, agreement, mark))
    return found


def shown_metrics(rows: Sequence[RowStats]) -> list[str]:
    """Return the task's scores, each followed by its yardstick's if any run has that.

    The main score of the global model comes second, if a personal run has one, and then an
    attack's success.
    """
    known = {name for row in rows for run in row.group.finished for name in run["metrics"]}
    names = []
    for name in (name for row in rows for name in row.group.first["scores"] or rows[0].scores):
        if name in names:
            continue
        names.append(name)
        if len(names) == 1 and f"global_{name}" in known:
            names.append(f"global_{name}")
        if len(names) < 3 and ATTACK_SUCCESS in known:
            names.append(ATTACK_SUCCESS)
        if yardstick := yardstick_of(name, (run for row in rows for run in row.group.finished)):
            names.append(yardstick.metric)
    return list(dict.fromkeys(names))
