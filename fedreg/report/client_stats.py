"""Each client's score in a row of a table, and its gain over the same client in the baseline."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fedreg.notes import Note, warning
from fedreg.report.row_stats import RowStats
from fedreg.results.clients_file import CLUSTER, CLUSTERS, ClientScore, column_in, scores_in
from fedreg.results.record import RunRecord
from fedreg.results.scoring import direction

MOST_NAMED = 12
ROUNDING = 1e-9


class Changes(NamedTuple):
    """How many clients did better than in the baseline, and so on, as means over the seeds."""

    gained: float
    same: float
    lost: float
    worst: float
    """The difference of the client that fared worst."""


@dataclass(frozen=True)
class ClientStats:
    """One row's clients, in the last round."""

    seeds: Sequence[Mapping[str, ClientScore]]
    gains: Sequence[Mapping[str, float]]
    """For each seed that the baseline has too, each client's score minus its score there."""
    is_named: bool
    """Whether they are few, and the data's own, so that a name means the same in every seed."""
    sign: int
    """The score's `direction`."""
    epsilons: Mapping[str, float]
    """If they are few and the data's own, each one's largest over the seeds."""
    clusters: Mapping[int, Mapping[int, Sequence[str]]]
    """By seed and by the number of a model, the clients that share it."""

    @property
    def scores(self) -> list[dict[str, float]]:
        """For each seed, the scores that are defined."""
        return [
            {id: each.score for id, each in seed.items() if each.score is not None}
            for seed in self.seeds
        ]

    @property
    def means(self) -> dict[str, float]:
        return _means(self.scores) if self.is_named else {}

    @property
    def mean_gains(self) -> dict[str, float]:
        return _means(self.gains) if self.is_named else {}

    @property
    def changes(self) -> Changes | None:
        if not self.gains or not self.sign:
            return None
        seeds = []
        for gains in self.gains:
            values = [self.sign * each for each in gains.values()]
            gained, lost = sum(v > ROUNDING for v in values), sum(v < -ROUNDING for v in values)
            seeds.append((gained, len(values) - gained - lost, lost, self.sign * min(values)))
        return Changes(*map(statistics.fmean, zip(*seeds, strict=True)))


def client_stats_of(rows: Sequence[RowStats]) -> list[ClientStats]:
    """Read the rows' files, and pair each row's clients with its baseline's."""
    read = [
        {
            _deal_of(run): found
            for run in row.group.finished
            if (found := scores_in(run, row.scores[0]))
        }
        for row in rows
    ]
    stats = []
    for place, (row, seeds) in enumerate(zip(rows, read, strict=True)):
        theirs = {} if row.baseline is None or row.baseline == place else read[row.baseline]
        gains = [_gains(own, theirs[deal]) for deal, own in seeds.items() if deal in theirs]
        run, count = row.group.first, max(map(len, seeds.values()), default=0)
        is_named = 1 < count <= MOST_NAMED and run["data"].get("partition") == "own"
        sign, paired = direction(run), list(filter(None, gains))
        stats.append(
            ClientStats([*seeds.values()], paired, is_named, sign, _epsilons(row), _clusters(row))
        )
    return stats


def _epsilons(row: RowStats) -> dict[str, float]:
    found: dict[str, float] = {}
    for run in row.group.finished:
        is_few = run["data"]["clients"] <= MOST_NAMED and run["data"].get("partition") == "own"
        if is_few and "unit" in (run["privacy"] or {}):
            for id, each in column_in(run, "epsilon").items():
                if each.score is not None:
                    found[id] = max(found.get(id, 0), each.score)
    return found


def _clusters(row: RowStats) -> dict[int, dict[int, list[str]]]:
    found: dict[int, dict[int, list[str]]] = {}
    for run in (run for run in row.group.finished if CLUSTERS in run["metrics"]):
        for id, each in column_in(run, CLUSTER).items():
            if each.train_examples and each.score is not None:
                found.setdefault(run["seed"], {}).setdefault(int(each.score), []).append(id)
    return found


def named_clients(stats: Sequence[ClientStats]) -> dict[str, set[int]]:
    """Return the clients that a table names, with the numbers of test rows that they have."""
    sizes: dict[str, set[int]] = {}
    for seed in (seed for each in stats if each.is_named for seed in each.seeds):
        for id, each in seed.items():
            sizes.setdefault(id, set()).add(each.test_examples)
    return dict(sorted(sizes.items()))


def client_notes(row: RowStats, stats: ClientStats) -> Iterator[Note]:
    """Say how many clients never trained, and how many have no score."""
    runs = [run for run in row.group.finished if run["metrics"].get("untrained_clients")]
    if runs:
        counts = [int(run["metrics"].get("untrained_clients") or 0) for run in row.group.finished]
        yield warning(
            f"{_span(counts)} of the {runs[0]['data']['test_clients']:,} scored clients never "
            "trained, so they have nothing of their own to be scored with."
        )
    missing = [len(seed) - len(own) for seed, own in zip(stats.seeds, stats.scores, strict=True)]
    if any(missing):
        yield Note(
            f"{row.scores[0]} is undefined for {_span(missing)} of the {len(stats.seeds[0]):,} "
            "clients, which the figures by client leave out."
        )


def _span(counts: Sequence[int]) -> str:
    return f"{min(counts):,}" if len(set(counts)) == 1 else f"{min(counts):,} to {max(counts):,}"


def _deal_of(run: RunRecord) -> tuple[object, ...]:
    """Two runs that agree in this, and in their clients' numbers of test rows, have one deal."""
    return run["seed"], *map(run["data"].get, ("partition", "alpha", "shards_per_client"))


def _gains(own: Mapping[str, ClientScore], theirs: Mapping[str, ClientScore]) -> dict[str, float]:
    sizes = [{id: each.test_examples for id, each in seed.items()} for seed in (own, theirs)]
    if sizes[0] != sizes[1]:
        return {}
    pairs = {id: (own[id].score, theirs[id].score) for id in own}
    return {id: a - b for id, (a, b) in pairs.items() if a is not None and b is not None}


def _means(seeds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    ids = dict.fromkeys(id for seed in seeds for id in seed)
    return {id: statistics.fmean(seed[id] for seed in seeds if id in seed) for id in ids}
