"""How far apart the weights are that two back ends reach with one setting and seed."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fedreg.report.seed_groups import SeedGroup
from fedreg.results.record import BOOKKEEPING, RunRecord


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
