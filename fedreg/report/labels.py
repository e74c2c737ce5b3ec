"""Telling a task's rows apart: what they share goes in the heading, and the rest in labels."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fedreg.report.seed_groups import SeedGroup
from fedreg.results.record import SAVING, RunRecord, is_key_for, option_of, written

_DECIDERS = {
    "clients": ("clients", "partition", "alpha", "shards_per_client", "mode"),
    "clients_per_round": ("clients_per_round", "sampling", "mode"),
    "rounds": ("rounds", "max_epsilon", "target_rounds"),  # The names of fields of `Privacy`.
}
"""The options that account for a fact, where that is more than the one of its name."""
_UNSAID = (*SAVING, *(f"bench.{name}" for name in SAVING), "baseline")
"""They change no figure, or are told elsewhere."""


def heading(task: str, rows: Sequence[SeedGroup]) -> str:
    """Name the task, and what is the same in all its rows."""
    facts, settings = _common(rows)
    told = {prefix + name for name in facts for prefix in ("", "run.", "bench.")}
    rest = {key: value for key, value in settings.items() if key not in told}
    pieces = [*(_worded(fact, _has_asynchronous(rows)) for fact in facts.values()), *written(rest)]
    return f"{task}: {', '.join(pieces)}" if pieces else task


def names(rows: Sequence[SeedGroup]) -> list[str]:
    """Return each row's label; or its algorithm, with its aggregator if the user chose several."""
    _, settings = _common(rows)
    some_untuned = any(not row.first["tuning"] for row in rows)
    found = []
    for run in (row.first for row in rows):
        is_chosen = "aggregator" in _settings(run).keys() - settings.keys()
        name = f"{run['algorithm']} {run['aggregator']}" if is_chosen else run["algorithm"]
        if run["tuning"] and some_untuned:
            name += " (tuned)"
        found.append(run["label"] or name)
    return found


def details(rows: Sequence[SeedGroup]) -> list[str]:
    """Return, for each row, what sets it apart beside its name and back end."""
    facts, settings = _common(rows)
    # A fact that differs because of a setting is told by that setting already.
    untold = {key for row in rows for key in _facts(row.first)} - facts.keys()
    untold = {key for key in untold if not _is_told(key, rows)}
    is_merged = len({row.first.get("folder") for row in rows}) > 1
    found, of_labels, is_any_asynchronous = [], _of_labels(rows), _has_asynchronous(rows)
    for run in (row.first for row in rows):
        said = of_labels[run["label"]] if run["label"] else {"aggregator": None}
        own = {k: v for k, v in _settings(run).items() if k not in settings and k not in said}
        extras = [
            _worded(text, is_any_asynchronous) for key, text in _facts(run).items() if key in untold
        ]
        extras += [f"from {run['folder']}"] if is_merged else []
        found.append(" ".join([*written(own), *(f"[{text}]" for text in extras)]))
    return found


def legend(rows: Sequence[SeedGroup]) -> Iterator[str]:
    """Say what each label stands for."""
    (_, settings), of_labels = _common(rows), _of_labels(rows)
    for label, run in {row.first["label"]: row.first for row in rows}.items():
        if label:
            own = {k: v for k, v in of_labels[label].items() if k not in settings}
            yield f"{label}: {', '.join([run['algorithm'], *written(own)])}."


def _of_labels(rows: Sequence[SeedGroup]) -> dict[str | None, dict[str, Any]]:
    """Return, by label, the settings that all of its rows share."""
    settings: dict[str | None, list[dict[str, Any]]] = {}
    for row in rows:
        settings.setdefault(row.first["label"], []).append(_settings(row.first))
    return {label: _shared(each) for label, each in settings.items()}


def partition_of(data: Mapping[str, Any]) -> str:
    """Say how the rows went to clients."""
    match data["partition"]:
        case "own":
            return "the data's own"
        case "iid":
            return "IID"
        case "shards":
            return f"{_counted(data['shards_per_client'], 'shard')} each"
        case "capped-dirichlet":
            return f"capped Dirichlet {data['alpha']:g}"
        case "dirichlet":
            return f"Dirichlet {data['alpha']:g}"
    return str(data["partition"])


def _has_asynchronous(rows: Sequence[SeedGroup]) -> bool:
    return any(row.first["asynchronous"] for row in rows)


def _worded(fact: str, is_asynchronous: bool) -> str:
    """An asynchronous run has so many clients at work, whatever its rounds."""
    return fact.replace(" a round", " at a time") if is_asynchronous else fact


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}s" if count > 1 else f"{count} {noun}"


def _common(rows: Sequence[SeedGroup]) -> tuple[dict[str, Any], dict[str, Any]]:
    runs = [row.first for row in rows if row.first["data"]]
    return _shared([_facts(run) for run in runs]), _shared([_settings(run) for run in runs])


def _shared(each: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    first = each[0] if each else {}
    return {k: v for k, v in first.items() if all(k in one and one[k] == v for one in each)}


def _is_told(fact: str, rows: Sequence[SeedGroup]) -> bool:
    """Return whether the user's settings alone decide a fact, whatever the algorithm."""
    deciders = _DECIDERS.get(fact, (fact,))
    seen: dict[str, set[str]] = {}
    for run in (row.first for row in rows if row.first["data"]):
        given = [(k, v) for k, v in _settings(run).items() if is_key_for(k, deciders)]
        seen[repr(given)] = seen.get(repr(given), set()) | {_facts(run).get(fact, "")}
    return all(len(texts) == 1 for texts in seen.values())


def _settings(run: RunRecord) -> dict[str, Any]:
    given = {key.removeprefix(f"{run['algorithm']}."): v for key, v in run["given"].items()}
    return {key: value for key, value in given.items() if key not in _UNSAID}


def _facts(run: RunRecord) -> dict[str, str]:
    """Describe the experiment, under the names of the options that would say the same."""
    data, privacy = run["data"], run["privacy"]
    if not data:
        return {}
    clients = f"{data['clients']:,} clients ({partition_of(data)})"
    about = "about " if option_of(run, "run", "sampling") == "poisson" else ""
    may_stop = privacy and (privacy["max_epsilon"] or option_of(run, "aggregator", "target_rounds"))
    limit = "up to " if may_stop else ""
    facts = {
        "clients": "1 client" if data["clients"] == 1 else clients,
        "clients_per_round": f"{about}{option_of(run, 'run', 'clients_per_round')} a round",
        "rounds": limit + _counted(option_of(run, "bench", "rounds"), "round"),
        "model": run["options"]["model"],
        "score_on": f"{data['test_examples']:,} {option_of(run, 'task', 'score_on')} rows",
    }
    # An algorithm's or a task's default can lower it too, and must not do so unseen.
    if (precision := option_of(run, "run", "precision")) in ("tf32", "bfloat16"):
        facts["precision"] = f"precision={precision}"
    return facts
