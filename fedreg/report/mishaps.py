"""Finding what went wrong in training: runs without a score, and scores that aren't worth much."""

import math
from collections.abc import Iterator
from typing import Any

from fedreg.errors import shortened
from fedreg.notes import Note, warning
from fedreg.report.row_stats import RowStats
from fedreg.results.record import RunRecord, option_of, written
from fedreg.results.scoring import yardstick_of


def status(label: str, run: RunRecord, ran: set[str]) -> Iterator[Note]:
    """Say why a run has no score, or what went wrong on its way to one."""
    where = f"{label} on {run['backend']}"
    if run["status"] == "skipped":
        who = where if run["algorithm"] in ran else run["algorithm"]
        yield Note(f"{who} was skipped. {run['error']}", "failure")
    elif run["status"] != "ok":
        error = shortened(run["error"] or "")
        yield Note(f"{where}, seed {run['seed']}, {run['status']}: {error}", "failure")
    else:
        yield from (warning(f"{where}, seed {run['seed']}, {each}") for each in _mishaps(run))


def divergence(label: str, run: RunRecord) -> Iterator[Note]:
    """Name the learning rates of a run that diverged, unless it was attacked."""
    is_attacked = run["counters"].get("num_attacker_updates")
    if run["status"] == "diverged" and not is_attacked and (rates := _rates(run)):
        yield Note(f"{label} diverged at {' and '.join(written(rates))}.")


def no_better_than_a_yardstick(row: RowStats) -> Iterator[Note]:
    """Warn of each mean in the table that a model without training reaches too."""
    yardsticks = (yardstick_of(name, row.group.finished) for name in row.scores)
    for name, baseline, better, model in filter(None, yardsticks):
        score, constant = (row.group.metric(each).mean for each in (name, baseline))
        if score is None or constant is None:
            continue
        is_worse = score < constant if better == "higher" else score > constant
        # A run that has diverged says so itself, and more rounds would make it worse.
        is_sound = len(row.group.ok) == len(row.group.runs)
        if is_sound and (is_worse or math.isclose(score, constant, rel_tol=1e-6)):
            rates = " or ".join(_rates(row.group.first))
            advice = f" Try more rounds, or another {rates}." if rates else ""
            yield warning(f"the {name} doesn't beat {baseline}, the score of {model}.{advice}")


def stragglers(row: RowStats) -> Iterator[Note]:
    """Say how many clients missed a deadline."""
    counters = [
        run["counters"] for run in row.group.finished if "num_late_clients" in run["counters"]
    ]
    names = ("num_updates", "num_empty_updates", "num_dropped_updates", "num_absent_clients")
    if called := sum(each[name] for each in counters for name in names):
        late = sum(each["num_late_clients"] for each in counters)
        text = f"{late / called:.1%} of the clients missed the deadline."
        yield warning(f"{text} Raise it.") if late == called else Note(text)


def _rates(run: RunRecord) -> dict[str, Any]:
    return {key: run["options"][key] for key in run["rates"] if run["options"][key]}


def _mishaps(run: RunRecord) -> Iterator[str]:
    counters = run["counters"]
    if count := counters["num_dropped_updates"]:
        client = str(option_of(run, "run", "client_update"))
        whose = f" of {client}" if ".py:" in client else ""
        yield f"dropped {count:,} updates{whose} that were not finite."
    if count := counters["num_rejected_rounds"]:
        yield f"undid {count:,} rounds whose result was not finite."
    if 10 * (count := counters["num_empty_updates"]) > counters["num_updates"]:
        yield f"had {count:,} empty updates, from clients with too few rows for batch_size."
    # Poisson sampling and dropouts leave a cohort empty now and then, by design.
    is_random = option_of(run, "run", "sampling") == "poisson" or counters["num_absent_clients"]
    is_expected = is_random and counters["num_updates"]
    if (count := counters["num_empty_rounds"]) and not is_expected:
        yield f"had {count:,} rounds without a usable update."
