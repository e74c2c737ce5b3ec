"""Which row each row is compared with, and their difference seed by seed."""

import functools
from collections.abc import Hashable, Sequence

from fedreg.report.scored_examples import examples_of
from fedreg.report.seed_groups import Estimate, SeedGroup, estimate
from fedreg.results.scoring import is_named


def baselines_of(rows: Sequence[SeedGroup]) -> list[SeedGroup | None]:
    """Return each row's baseline, which has its back end and scored examples. It may be itself."""
    comparable: dict[Hashable, list[SeedGroup]] = {}
    for row, examples in zip(rows, examples_of(rows), strict=True):
        if row.first["data"]:
            comparable.setdefault((row.first["backend"], examples), []).append(row)
    found = {row: baseline for peers in comparable.values() for row, baseline in _among(peers)}
    return [found.get(row) for row in rows]


def _among(peers: Sequence[SeedGroup]) -> list[tuple[SeedGroup, SeedGroup | None]]:
    """Return each of some comparable rows with its baseline: the most alike that has its name."""
    first = peers[0].first
    default = first["label"] or f"{first['algorithm']} {first['aggregator']}"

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


def difference(row: SeedGroup, baseline: SeedGroup, metric: str) -> Estimate:
    """Return the score less the baseline's, over the seeds that both have run."""
    ours, theirs = row.values(metric), baseline.values(metric)
    return estimate(score - theirs[seed] for seed, score in ours.items() if seed in theirs)


def _conditions(row: SeedGroup) -> frozenset[str]:
    run = row.first
    given = (f"{key}={value}" for key, value in run["given"].items())
    return frozenset([*given, f"from {run.get('folder')}"])
