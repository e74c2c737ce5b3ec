"""Finding what the reader of a table should know about its rows."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fedreg.errors import shortened
from fedreg.report.labels import legend
from fedreg.report.row_stats import RowStats
from fedreg.report.seed_groups import SeedGroup
from fedreg.results.notes import Note, each_once, warning
from fedreg.results.record import RunRecord, Trial, is_smooth, option_of, weighs_equally, written

WEAK_EPSILON = 10
HARDWARE = ("processor", "cores", "device_name", "platform")
SOFTWARE = ("fedreg", "python", "numpy")


def notes_of(rows: Sequence[RowStats], labels: Sequence[str]) -> list[Note]:
    """Return the notes on one task's rows, each once."""
    groups = [row.group for row in rows]
    runs = [(place, run) for place, group in enumerate(groups) for run in group.runs]
    notes = [*map(Note, legend(groups))]
    if any(len(group.ok) > 1 for group in groups):
        notes.append(Note("Means over the seeds that are ok; ± is the 95% interval."))
    for place, run in runs:
        notes += [Note.parse(text).about(place) for text in run["data"].get("notes", ())]
    notes += [*_of_parts(runs), *_weighting(groups)]
    notes += [note.about(place) for place, run in runs for note in _scoring(run)]
    notes += _comparability(groups)
    if len({len(g.first["tuning"]["trials"]) if g.first["tuning"] else 0 for g in groups}) > 1:
        notes.append(warning("the rows were not all tuned over the same number of settings."))
    for place, (label, group) in enumerate(zip(labels, groups, strict=True)):
        notes += [note.about(place) for note in (*_tuning(label, group), *_unrun(label, group))]
    for place, run in runs:
        notes += [note.about(place) for note in (*_coverage(run), *_privacy(labels[place], run))]
    ran = {run["algorithm"] for _, run in runs if run["status"] == "ok"}
    for place, run in runs:
        notes += [note.about(place) for note in _status(labels[place], run, ran)]
    return each_once([*notes, *_agreement(rows)])


def _listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))


def _of_parts(runs: Sequence[tuple[int, RunRecord]]) -> Iterator[Note]:
    """Yield the runs' own notes, each behind the algorithms that have it."""
    for text in dict.fromkeys(text for _, run in runs for text in run["notes"]):
        having = {place: run["algorithm"] for place, run in runs if text in run["notes"]}
        note = Note.parse(text).about(*having)
        yield replace(note, text=f"{_listed(having.values())}: {note.text}")


def _weighting(groups: Sequence[SeedGroup]) -> Iterator[Note]:
    runs = [group.first for group in groups if group.first["status"] != "skipped"]
    if len({run["weighted"] for run in runs}) < 2:
        return
    headings = {True: "Weighted by client", False: "Unweighted", None: "Not declared"}
    pieces = [
        f"{heading}: {names}."
        for weighted, heading in headings.items()
        if (names := _listed(_rule(run) for run in runs if run["weighted"] is weighted))
    ]
    yield Note(f"The rules differ in how clients count. {' '.join(pieces)}")


def _rule(run: RunRecord) -> str:
    if weighs_equally(run["options"]):
        return f"{run['algorithm']} with weighting=uniform"
    return run["aggregator"]


def _scoring(run: RunRecord) -> Iterator[Note]:
    if run["status"] != "ok":
        return
    rule, count = run["scoring"]["score"], len(run["history"])
    if rule == "best":
        yield Note("score=best picks each run's evaluation by the scored rows, and so flatters.")
    elif rule != "last" and count < int(rule.removeprefix("last:")):
        yield warning(f"score={rule}, but there are {count} evaluation(s). Lower eval_every.")
    if run["scoring"]["target"] is not None:
        yield Note("A target is met at an evaluation, and its seconds leave out compiling.")


def _comparability(groups: Sequence[SeedGroup]) -> Iterator[Note]:
    """Say where the rows differ in their data, machines or software."""
    runs = [run for group in groups for run in group.runs]
    data: dict[str, set[str]] = {}
    for run in (run for run in runs if run["data"]):
        data.setdefault(run.get("folder", ""), set()).add(run["data"]["source_sha256"][:8])
    if len({frozenset(each) for each in data.values()}) > 1:
        hashes = "; ".join(f"{name} has {', '.join(sorted(each))}" for name, each in data.items())
        yield warning(f"the folders' data or test rows differ ({hashes}). Don't compare them.")
    segments: list[tuple[RunRecord, Mapping[str, Any]]]
    segments = [(run, segment) for run in runs for segment in run["stints"]]
    if found := _differences([(r, {k: s[k] for k in HARDWARE}) for r, s in segments]):
        yield warning(f"the machines differ, so don't compare their times. {found}")
    software = [(r, {k: s[k] for k in SOFTWARE} | s["versions"]) for r, s in segments]
    if found := _differences(software):
        yield Note(f"The versions differ. {found}")
    if contended := [place for place, group in enumerate(groups) if group.is_contended]:
        yield Note("* Timed while another run shared the machine.").about(*contended)


def _differences(described: Sequence[tuple[RunRecord, Mapping[str, Any]]]) -> str:
    pieces = []
    for key in dict.fromkeys(key for _, each in described for key in each):
        holders: dict[Any, dict[str, None]] = {}
        for run, each in (pair for pair in described if key in pair[1]):
            holders.setdefault(each[key], {})[run.get("folder") or run["backend"]] = None
        if len(holders) > 1:
            values = "; ".join(f"{value} ({', '.join(who)})" for value, who in holders.items())
            pieces.append(f"{key}: {values}.")
    return " ".join(pieces)


def _tuning(label: str, group: SeedGroup) -> Iterator[Note]:
    if not (tuning := group.first["tuning"]):
        return
    for trial in tuning["trials"]:
        if (bad := group.seeds - trial["ok"]) > 0:
            share, setting = f"{bad} of {group.seeds}", " ".join(written(trial["setting"]))
            yield Note(f"Tuning {label}: {share} seed(s) diverged or failed at {setting}.")
    if edges := _edges(tuning["chosen"] or {}, tuning["trials"]):
        yield Note(f"{label} did best at the edge of its grid: {' '.join(edges)}.")
    if group.first["privacy"]:
        yield warning("epsilon doesn't count what tuning reveals.")


def _edges(chosen: Mapping[str, Any], trials: Sequence[Trial]) -> list[str]:
    found = {}
    for key, value in chosen.items():
        with contextlib.suppress(ValueError, TypeError):
            tried = sorted({float(t["setting"][key]) for t in trials if key in t["setting"]})
            if len(tried) > 2 and float(value) in (tried[0], tried[-1]) and float(value):
                found[key] = value
    return written(found)


def _unrun(label: str, group: SeedGroup) -> Iterator[Note]:
    if count := group.seeds - len(group.runs):
        where = f"{label} on {group.first['backend']}"
        yield warning(f"{where} lacks {count} seed(s), since the study was cut off.")


def _coverage(run: RunRecord) -> Iterator[Note]:
    metrics, data = run["metrics"], run["data"]
    if "scored_examples" not in metrics:
        return
    yield Note(
        f"Scored: {metrics['scored_examples']:,} of the {data['test_examples']:,} rows. The others "
        "fit each held-out client's local weights."
    )
    if (left_out := (data["test_clients"] or 0) - (metrics["scored_clients"] or 0)) > 0:
        yield warning(
            f"{left_out:,} of the {data['test_clients']:,} held-out clients are too small to be "
            "scored. Lower eval_batch_size."
        )


def _privacy(label: str, run: RunRecord) -> Iterator[Note]:
    privacy = run["privacy"]
    if not privacy or "epsilon" not in run["metrics"]:
        return
    epsilon = run["metrics"]["epsilon"]
    if epsilon is None:
        yield warning(f"{label} adds no noise, so it has no privacy guarantee.")
        return
    yield Note(
        f"epsilon is for one client ({privacy['neighbours']}) at delta {privacy['delta']:g}, by "
        f"the {privacy['accountant'].upper()} accountant."
    )
    if epsilon > WEAK_EPSILON:
        yield warning(f"an epsilon above {WEAK_EPSILON} is too large to protect anyone.")
    if privacy["delta"] * run["data"]["clients"] >= 1:
        yield warning("a delta of one over the number of clients, or more, protects nobody.")
    if run["rounds"] < option_of(run, "bench", "rounds"):
        limit = f"max_epsilon={privacy['max_epsilon']:g}"
        yield Note(f"{label} stopped after round {run['rounds']:,}: the next would exceed {limit}.")


def _status(label: str, run: RunRecord, ran: set[str]) -> Iterator[Note]:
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


def _mishaps(run: RunRecord) -> Iterator[str]:
    counters, metrics = run["counters"], run["metrics"]
    # The built-in losses start near 1, or near the logarithm of the number of classes.
    loss, rmse, constant = (metrics.get(name) or 0 for name in ("loss", "rmse", "baseline_rmse"))
    if rmse > 10 * constant if constant else "accuracy" in metrics and loss > 1000:
        yield "has blown up, though its numbers are still finite."
    if count := counters["num_dropped_updates"]:
        yield f"dropped {count:,} updates that were not finite."
    if count := counters["num_rejected_rounds"]:
        yield f"undid {count:,} rounds whose result was not finite."
    if 10 * (count := counters["num_empty_updates"]) > counters["num_updates"]:
        yield f"had {count:,} empty updates, from clients with too few rows for batch_size."
    # Poisson sampling and dropouts leave a cohort empty now and then, by design.
    is_random = option_of(run, "run", "sampling") == "poisson" or counters["num_absent_clients"]
    is_expected = is_random and counters["num_updates"]
    if (count := counters["num_empty_rounds"]) and not is_expected:
        yield f"had {count:,} rounds without a usable update."


def _agreement(rows: Sequence[RowStats]) -> Iterator[Note]:
    """Say how close the back ends' weights are, for the models in which that is a test of them."""
    gaps: dict[tuple[str, str], dict[int, float]] = {}
    for place, row in enumerate(rows):
        if row.agreement and is_smooth(row.group.first):
            ours, theirs = row.group.first, rows[row.agreement.other].group.first
            pair = f"on {ours['backend']}", f"on {theirs['backend']}"
            if ours["algorithm"] != theirs["algorithm"]:
                pair = f"of {ours['algorithm']} {pair[0]}", f"of {theirs['algorithm']} {pair[1]}"
            gaps.setdefault(pair, {})[place] = row.agreement.difference
    for (one, other), found in gaps.items():
        most = max(found.values())
        yield Note(f"The weights {one} differ from those {other} by at most {most:.1e}.").about(
            *found
        )
