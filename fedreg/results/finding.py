"""Finding the one run that a user means."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedreg.errors import InputError
from fedreg.results.record import RunRecord, written
from fedreg.results.scoring import is_named

MOST_LISTED = 20


def find_run(runs: Sequence[RunRecord], wanted: Mapping[str, Any] | str | int | None) -> RunRecord:
    """Return a run that is ok, by its record, place, id or the start of that, or row's name."""
    if isinstance(wanted, int | np.integer):
        if not -len(runs) <= wanted < len(runs):
            raise InputError(f"There is no run {wanted}: there are {len(runs)}, counted from 0.")
        found = [runs[wanted]]
    elif isinstance(wanted, Mapping):
        found = [run for run in runs if run["id"] == wanted.get("id")][:1]
    elif wanted is None:
        found = list(runs)
    else:
        found = (
            [run for run in runs if run["id"] == wanted]
            or [run for run in runs if is_named(run, str(wanted))]
            or [run for run in runs if (run["id"] or "").startswith(str(wanted))]
        )
    # Rows that differ only in their label or scoring share one run.
    usable = {run["id"]: run for run in found if run["status"] == "ok"}
    if len(usable) == 1:
        return next(iter(usable.values()))
    if found and not usable:
        raise InputError(f"The run has no model to use, since it {_ended(found[0])}")
    listed = list(usable.values()) or [run for run in runs if run["status"] == "ok"]
    lines = [" ".join([f"  {run['id']}", *_details(run, listed)]) for run in listed[:MOST_LISTED]]
    lines += [f"  and {len(listed) - MOST_LISTED:,} more"] if len(listed) > MOST_LISTED else []
    problem = f"{len(usable)} runs could be meant" if usable else f"No run is named {wanted!r}"
    raise InputError("\n".join([f"{problem}. Choose one by its id, as with --run:", *lines]))


def _ended(run: RunRecord) -> str:
    how = "was skipped" if run["status"] == "skipped" else run["status"]
    return f"{how}. {run['error']}"


def _details(run: RunRecord, runs: Sequence[RunRecord]) -> list[str]:
    """Return a run's label, or the settings that not all the runs have."""
    own = {k: v for k, v in run["given"].items() if any(r["given"].get(k) != v for r in runs)}
    return [run["label"]] if run["label"] else written(own)
