"""Dealing a study's runs to shards, which need no word with each other."""

import heapq
from collections.abc import Hashable, Sequence

from fedreg.harness.study.spec import Run, shard_of
from fedreg.registry.code_hashes import hash_of
from fedreg.results.record import Shard, written


def dealt(runs: Sequence[Run], text: str) -> tuple[Shard, list[int]]:
    """Return the shard `K/N` of a study, and the place of each run's row.

    A tuned row needs all its trials before any of its runs, so one shard gets them all. A seed's
    back ends stay together too, so that their times are from one machine.
    """
    number, count = shard_of(text)
    sizes = {
        _piece(run): run.seeds * (1 + len(run.candidates)) if run.candidates else 1 for run in runs
    }
    loads, owners = [(0, each) for each in range(1, count + 1)], {}
    for piece in sorted(sizes, key=lambda piece: -sizes[piece]):
        load, owners[piece] = loads[0]
        heapq.heapreplace(loads, (load + sizes[piece], owners[piece]))
    rows: dict[Hashable, list[Run]] = {}
    for run in runs:
        rows.setdefault((run.tuning_group, run.backend), []).append(run)
    firsts, places = [each[0] for each in rows.values()], {key: n for n, key in enumerate(rows)}
    settings = [
        [run.label, run.config.algorithm, run.backend, run.task, run.seeds, run.given]
        + [each.setting for each in run.candidates]
        for run in firsts
    ]
    shard: Shard = {
        "number": number,
        "count": count,
        "study": hash_of([count, settings])[:16],
        "rows": _names(firsts),
        "owners": [[owners[_piece(run)] for run in row] for row in rows.values()],
    }
    return shard, [places[run.tuning_group, run.backend] for run in runs]


def _piece(run: Run) -> Hashable:
    return run.tuning_group, None if run.candidates else run.seed


def _names(rows: Sequence[Run]) -> list[str]:
    """Name each row by what not all of them share."""
    traits = [[*written(run.given), f"on {run.task}", f"on {run.backend}"] for run in rows]
    shared = set(traits[0]).intersection(*traits)
    return [
        " ".join([run.label or run.config.algorithm, *(each for each in own if each not in shared)])
        for run, own in zip(rows, traits, strict=True)
    ]
