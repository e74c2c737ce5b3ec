"""Which row each row is compared with, and their difference seed by seed."""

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
    """Return each of some comparable rows with its baseline."""
    pairs = [(row, _nearest(row, peers)) for row in peers]
    used = [baseline for row, baseline in pairs if baseline not in (row, None)]
    # A row that has the baseline's name, but is no other's baseline, is a contender itself.
    return [
        (row, used[0] if baseline is row and used and row not in used else baseline)
        for row, baseline in pairs
    ]


def _nearest(row: SeedGroup, peers: Sequence[SeedGroup]) -> SeedGroup | None:
    """Return, of the rows that have the baseline's name, the one most like this."""
    name, first = row.first["scoring"]["baseline"], peers[0].first
    default = first["label"] or f"{first['algorithm']} {first['aggregator']}"
    named = [each for each in peers if is_named(each.first, name or default)]
    # A labelled entry is a contender of its own, even if it has the baseline's algorithm.
    named = [each for each in named if each.first["label"] in (None, name or default)] or named
    if len(named) == len(peers):
        return named[0]
    if row in named:
        return row
    own = _conditions(row)
    return min(named, key=lambda each: len(own ^ _conditions(each)), default=None)


def difference(row: SeedGroup, baseline: SeedGroup) -> Estimate:
    """Return the score less the baseline's, over the seeds that both have one for."""
    theirs = {run["seed"]: run["score"] for run in baseline.ok if run["score"] is not None}
    ours = [(run["seed"], run["score"]) for run in row.ok if run["score"] is not None]
    return estimate(score - theirs[seed] for seed, score in ours if seed in theirs)


def _conditions(row: SeedGroup) -> set[str]:
    run = row.first
    return {*(f"{k}={v}" for k, v in run["given"].items()), f"from {run.get('folder')}"}
