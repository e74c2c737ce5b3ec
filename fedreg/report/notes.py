"""Finding what the reader of a table should know about its rows."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from fedreg.notes import Note, each_once, no_guarantee, warning
from fedreg.report import mishaps
from fedreg.report.client_stats import ClientStats, client_notes
from fedreg.report.row_stats import RowStats
from fedreg.report.scored_examples import explained
from fedreg.report.seed_groups import SeedGroup
from fedreg.results.record import RunRecord, Trial, option_of, written

WEAK_EPSILON = 10
HARDWARE = ("processor", "cores", "device_name", "platform")
SOFTWARE = ("fedreg", "python", "numpy")


def notes_of(
    rows: Sequence[RowStats], labels: Sequence[str], clients: Sequence[ClientStats]
) -> list[Note]:
    """Return the notes on one task's rows, each once. One about only some rows names them."""
    groups = [row.group for row in rows]
    pairs = list(zip(labels, groups, strict=True))
    counts = collections.Counter(label for label, g in pairs if g.first["status"] != "skipped")

    def named(notes: Iterable[Note]) -> list[Note]:
        return [_with_names(note, groups, labels, counts) for note in each_once(notes)]

    def of_rows(find: Callable[[RowStats], Iterable[Note]]) -> list[Note]:
        return named(note.about(row.place) for row in rows for note in find(row))

    def of_runs(find: Callable[[RunRecord], Iterable[Note]]) -> list[Note]:
        return of_rows(lambda row: (note for run in row.group.runs for note in find(run)))

    notes = of_runs(lambda run: map(Note.parse, run["data"].get("notes", ())))
    notes += of_runs(lambda run: map(Note.parse, run["notes"]))
    notes += [*_weighting(groups), *of_runs(_scoring), *_comparability(groups)]
    if len({len(g.first["tuning"]["trials"]) for g in groups if g.first["tuning"]}) > 1:
        notes.append(warning("the rows were not all tuned over the same number of settings."))
    notes += [*of_runs(_cut_off), *of_rows(mishaps.stragglers)]
    notes += named(explained(groups, [row.mark for row in rows]))
    notes += of_rows(lambda row: client_notes(row, clients[row.place]))
    notes += [*of_runs(_coverage), *of_runs(_privacy), *of_rows(mishaps.no_better_than_a_yardstick)]
    ran = {run["algorithm"] for group in groups for run in group.ok}
    for place, (label, group) in enumerate(pairs):
        # These have their row's label in their own words.
        own = [*_tuning(label, group), *_unrun(label, group)]
        own += [note for run in group.runs for note in _budget(label, run)]
        own += [note for run in group.runs for note in mishaps.status(label, run, ran)]
        own += [note for run in group.runs for note in mishaps.divergence(label, run)]
        notes += [note.about(place) for note in own]
    return each_once([*notes, *_agreement(rows)])


def _with_names(
    note: Note, groups: Sequence[SeedGroup], labels: Sequence[str], counts: Mapping[str, int]
) -> Note:
    """Put its rows' labels before a note, unless it is about every row that wasn't skipped.

    `counts` says how many of those rows have each label.
    """
    if note.rows is None:
        return note
    places = sorted(note.rows)
    own = collections.Counter(labels[n] for n in places if groups[n].first["status"] != "skipped")
    if len(own) == len(counts) and own == counts:
        return note
    names = (
        labels[n]
        + (f" on {groups[n].first['backend']}" if own[labels[n]] < counts[labels[n]] else "")
        for n in places
    )
    return Note(f"{_listed(names)}: {note.text}", note.severity, note.rows)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))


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
    if run["equal_weights"]:
        return f"{run['algorithm']}'s clients"
    return f"{run['algorithm']}'s buffer" if run["asynchronous"] else run["aggregator"]


def _scoring(run: RunRecord) -> Iterator[Note]:
    if run["status"] != "ok":
        return
    if run["counters"].get("num_attacker_updates") and run["clients_file"]:
        yield Note("Scores by client, and those beside a personal model, leave the attackers out.")
    if run["scores"] and run["data"]["test_examples"] and run["scores"][0] not in run["metrics"]:
        yield warning(f"{run['scores'][0]} is undefined for these test rows, so there is no score.")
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
        yield warning(f"{label} on {group.first['backend']} lacks {count} seed(s).")


def _cut_off(run: RunRecord) -> Iterator[Note]:
    if lacked := run.get("missing"):
        yield warning(lacked)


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


def _privacy(run: RunRecord) -> Iterator[Note]:
    privacy = run["privacy"]
    if not privacy or "epsilon" not in run["metrics"]:
        return
    if (pooled := "; ".join(run["pooled"] or ())) or "void" in privacy:
        yield no_guarantee(privacy.get("void", f"all clients' rows went into {pooled}"))
        return
    is_by_row = privacy.get("unit") == "row"
    name = "global_epsilon" if "global_epsilon" in run["metrics"] else "epsilon"
    if "untrained_clients" in run["metrics"]:
        yield Note(
            "A client's own model may learn from its rows without noise, so its score has no "
            "epsilon. Only the server's weights have one, and so does any global score."
        )
    if (epsilon := run["metrics"][name]) is None:
        whom = " for some client" if is_by_row else ""
        yield warning(f"no noise is added{whom}, so there is no privacy guarantee.")
        return
    whose, seen = "for all rows of any one training client", "the server's weights"
    if is_by_row:
        whose, seen = "the largest of the clients', each for one of its rows", "its updates"
    yield Note(
        f"{name} is {whose} ({privacy['neighbours']}), against whoever sees {seen}, at delta "
        f"{privacy['delta']:g}, by the {privacy['accountant'].upper()} accountant."
    )
    if not privacy.get("is_secret"):
        yield Note("The noise follows from the seed, so it simulates privacy, and protects no one.")
    if run["pooled"] is None:
        yield Note("These results don't record whether the clients' rows were scaled together.")
    if "noise_multiplier" in privacy:
        target, noise = privacy["target_epsilon"], privacy["noise_multiplier"]
        yield Note(f"target_epsilon={target:g} takes noise_multiplier={noise:g}.")
    if epsilon > WEAK_EPSILON:
        yield warning(f"an epsilon above {WEAK_EPSILON} is too large to protect anyone.")
    data = run["data"]
    if data.get("server_examples") and privacy.get("is_secret"):
        yield warning("the server's rows have no privacy. The saved model may give them away.")
    units, count = (
        ("a client's rows", data["train_examples"] / data["clients"])
        if is_by_row
        else ("clients", data["clients"])
    )
    if privacy["delta"] * count >= 1:
        yield warning(f"a delta of one over the number of {units}, or more, protects nobody.")


def _budget(label: str, run: RunRecord) -> Iterator[Note]:
    privacy: Mapping[str, Any] = run["privacy"] or {}
    budgets = {k: privacy[k] for k in ("max_epsilon", "target_epsilon") if privacy.get(k)}
    limits = [f"{name}={budgets[name]:g}" for name in sorted(budgets, key=budgets.__getitem__)]
    limits += ["a client's target_epsilon"] * (privacy.get("target_rounds") == run["rounds"])
    if limits and run["metrics"] and run["rounds"] < option_of(run, "bench", "rounds"):
        yield warning(
            f"{label} stopped after round {run['rounds']:,}: the next would exceed {limits[0]}."
        )


def _agreement(rows: Sequence[RowStats]) -> Iterator[Note]:
    """Say how close the back ends' weights are, for the models in which that is a test of them."""
    gaps: dict[tuple[str, str], dict[int, float]] = {}
    for place, row in enumerate(rows):
        if row.agreement and row.group.first["smooth"]:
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
