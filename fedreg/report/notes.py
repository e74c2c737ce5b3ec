"""What the reader of a table should know about its rows."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from fedreg.report.rows import Row, Run

WEAK_EPSILON = 10
LONGEST_ERROR = 600


def notes(rows: Sequence[Row], labels: Sequence[str]) -> list[str]:
    """Return the notes on one task's rows, each once."""
    lines = []
    if any(len(row.ok) > 1 for row in rows):
        lines.append("Means over the seeds that are ok; ± is the 95% interval.")
    labelled = [(label, run) for label, row in zip(labels, rows, strict=True) for run in row.runs]
    lines += [note for _, run in labelled for note in run["data"].get("notes", ())]
    runs = [run for _, run in labelled]
    for note in (note for run in runs for note in run["notes"]):
        lines.append(f"{_listed(run['algorithm'] for run in runs if note in run['notes'])}: {note}")
    lines += _weighting(runs)
    for label, run in labelled:
        lines += [*_coverage(run), *_privacy(label, run)]
    for label, run in labelled:
        where = f"{label} on {run['backend']}"
        if run["status"] == "skipped":
            lines.append(f"{run['algorithm']} was skipped. {run['error']}")
        elif run["status"] != "ok":
            lines.append(f"{where}, seed {run['seed']}, {run['status']}: {shortened(run['error'])}")
        else:
            lines += _warnings(f"Warning: {where}, seed {run['seed']},", run)
    return list(dict.fromkeys(lines))


def _listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))


def _weighting(runs: Sequence[Run]) -> Iterator[str]:
    runs = [run for run in runs if run["status"] != "skipped"]
    if len({run["weighted"] for run in runs}) < 2:
        return
    sorts = {True: "Weighted by client", False: "Unweighted", None: "Not declared"}
    pieces = [
        f"{words}: {names}."
        for weighted, words in sorts.items()
        if (names := _listed(_rule(run) for run in runs if run["weighted"] is weighted))
    ]
    yield f"The rules differ in how clients count. {' '.join(pieces)}"


def _rule(run: Run) -> str:
    is_uniform = run["options"].get("weighting") == "uniform"
    return f"{run['algorithm']} with weighting=uniform" if is_uniform else str(run["aggregator"])


def shortened(error: str) -> str:
    """Cut a framework's long message in the middle. The end names the log."""
    if len(error) <= LONGEST_ERROR:
        return error
    return f"{textwrap.shorten(error, LONGEST_ERROR - 150, placeholder='')} ... {error[-140:]}"


def _coverage(run: Run) -> Iterator[str]:
    metrics, data = run["metrics"], run["data"]
    if "scored_examples" not in metrics:
        return
    yield (
        f"Scored: {metrics['scored_examples']:,} of the {data['test_examples']:,} rows. The others "
        "fit each held-out client's local weights."
    )
    if (left_out := (data["test_clients"] or 0) - metrics["scored_clients"]) > 0:
        yield (
            f"Warning: {left_out:,} of the {data['test_clients']:,} held-out clients are too small "
            "to be scored. Lower eval_batch_size."
        )


def _privacy(label: str, run: Run) -> Iterator[str]:
    privacy = run["privacy"]
    if not privacy or "epsilon" not in run["metrics"]:
        return
    epsilon = run["metrics"]["epsilon"]
    if epsilon is None:
        yield f"Warning: {label} adds no noise, so it has no privacy guarantee."
        return
    yield (
        f"epsilon is for one client ({privacy['neighbours']}) at delta {privacy['delta']:g}, by "
        f"the {privacy['accountant'].upper()} accountant."
    )
    if epsilon > WEAK_EPSILON:
        yield f"Warning: an epsilon above {WEAK_EPSILON} is too large to protect anyone."
    if privacy["delta"] * run["data"]["clients"] >= 1:
        yield "Warning: a delta of one over the number of clients, or more, protects nobody."
    if run["rounds"] < run["options"]["rounds"]:
        limit = f"max_epsilon={privacy['max_epsilon']:g}"
        yield f"{label} stopped after round {run['rounds']:,}: the next would exceed {limit}."


def _warnings(where: str, run: Run) -> Iterator[str]:
    counters = run["counters"]
    if count := counters["num_dropped_updates"]:
        yield f"{where} dropped {count:,} updates that were not finite."
    if count := counters["num_rejected_rounds"]:
        yield f"{where} undid {count:,} rounds whose result was not finite."
    if 10 * (count := counters["num_empty_updates"]) > counters["num_updates"]:
        yield f"{where} had {count:,} empty updates, from clients with too few rows for batch_size."
    # Poisson sampling and dropouts leave a cohort empty now and then, by design.
    is_random = run["options"]["sampling"] == "poisson" or counters["num_absent_clients"]
    is_expected = is_random and counters["num_updates"]
    if (count := counters["num_empty_rounds"]) and not is_expected:
        yield f"{where} had {count:,} rounds without a usable update."
