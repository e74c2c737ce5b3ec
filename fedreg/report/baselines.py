"""Which row each row is compared with, and their difference seed by seed."""

from collections.abc import Sequence

from fedreg.report.seed_groups import Estimate, SeedGroup, estimate
from fedreg.results.scoring import is_named


def baselines_of(rows: Sequence[SeedGroup]) -> list[SeedGroup | None]:
    """Return each row's baseline, which is itself if it is one."""
    found = [_nearest(row, rows) for row in rows]
    used = [
        baseline for row, baseline in zip(rows, found, strict=True) if baseline not in (row, None)
    ]
    # A row that has the baseline's name, but is no other's baseline, is a contender itself.
    return [
        next((each for each in used if each and _comparison_key(each) == _comparison_key(row)), row)
        if baseline is row and row not in used
        else baseline
        for row, baseline in zip(rows, found, strict=True)
    ]


def _nearest(row: SeedGroup, rows: Sequence[SeedGroup]) -> SeedGroup | None:
    """Return, of the named rows on the same back end and test data, the one most like this."""
    peers = [
        each
        for each in rows
        if _comparison_key(each) == _comparison_key(row) and each.first["data"]
    ]
    if row not in peers:
        return None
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


def _comparison_key(row: SeedGroup) -> tuple[str, str | None]:
    return row.first["backend"], row.first["data"].get("source_sha256")


def _conditions(row: SeedGroup) -> set[str]:
    run = row.first
    return {*(f"{k}={v}" for k, v in run["given"].items()), f"from {run.get('folder')}"}
