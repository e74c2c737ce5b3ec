"""clients.csv: each client's numbers of rows, and its metrics in a run's last round."""

import csv
import io
import math
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from fedreg.printing import inert
from fedreg.results.files import CLIENTS, file_of
from fedreg.results.record import RunRecord

CLUSTER, CLUSTERS = "cluster", "clusters_in_use"
"""The column that has one number for the clients that share a model, and the metric of those."""
Figures: TypeAlias = Mapping[str, Mapping[str, float | None]]
"""By a client's id, its columns. All clients have the same."""


class ClientScore(NamedTuple):
    """One client's value in one column."""

    test_examples: int
    score: float | None
    train_examples: int


def dump(figures: Figures) -> bytes:
    """Return the file's content. A figure that is undefined is blank."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["client", *map(inert, next(iter(figures.values())))])
    for id, own in figures.items():
        cells = ("" if each is None or math.isnan(each) else each for each in own.values())
        writer.writerow([inert(id), *cells])
    return text.getvalue().encode()


def scores_in(run: RunRecord, metric: str) -> dict[str, ClientScore]:
    """Return one metric by honest client, or nothing if the run has no such readable file."""
    found = column_in(run, metric, with_attackers=False)
    return {
        id: each._replace(score=None) if math.isinf(each.score or 0) else each
        for id, each in found.items()
        if each.test_examples
    }


def column_in(run: RunRecord, name: str, with_attackers: bool = True) -> dict[str, ClientScore]:
    """Return one column by client, or nothing if the run has no such readable file."""
    if (path := file_of(run, CLIENTS)) is None:
        return {}
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            found = {
                row["client"]: ClientScore(
                    int(row["test_examples"]),
                    float(row[name]) if row[name] else None,
                    int(row["train_examples"]),
                )
                for row in csv.DictReader(file)
                if with_attackers or row.get("attacker") != "1"
            }
    except (OSError, ValueError, KeyError, TypeError, csv.Error):
        return {}
    plain = {id: id[1:] if id.startswith("'") and inert(id[1:]) == id else id for id in found}
    return {plain[id]: each for id, each in found.items()}
