"""The figures of one row of a table. Every format is made from these."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from fedreg.report import baselines
from fedreg.report.agreement import Agreement, agreements
from fedreg.report.scored_examples import marks_of
from fedreg.report.seed_groups import Estimate, SeedGroup, estimate
from fedreg.results.scoring import COSTS, epsilon_of, reached, yardstick_of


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
        groups, baselines.baselines_of(groups), agreements(groups), marks_of(groups), strict=True
    ):
        difference = estimate(())
        if baseline and baseline is not group:
            difference = baselines.difference(group, baseline, scores[0])
        place = places[baseline] if baseline else None
        found.append(RowStats(group, places[group], scores, place, difference, agreement, mark))
    return found


def shown_metrics(rows: Sequence[RowStats]) -> list[str]:
    """Return the task's scores, each followed by its yardstick's if any run has that.

    The main score of the global model comes second, if a personal run has one.
    """
    known = {name for row in rows for run in row.group.finished for name in run["metrics"]}
    names = []
    for name in (name for row in rows for name in row.group.first["scores"] or rows[0].scores):
        if name in names:
            continue
        names.append(name)
        if len(names) == 1 and f"global_{name}" in known:
            names.append(f"global_{name}")
        if yardstick := yardstick_of(name, (run for row in rows for run in row.group.finished)):
            names.append(yardstick.metric)
    return list(dict.fromkeys(names))
