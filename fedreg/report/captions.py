"""Telling a task's rows apart: what they share goes in the heading, and the rest in labels."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedreg.report.rows import Row, Run

_DECIDERS = {
    "clients": {"clients", "partition", "alpha", "mode"},
    "clients_per_round": {"clients_per_round", "sampling", "mode"},
    "rounds": {"rounds", "max_epsilon"},
}
"""The options that account for a fact, where that is more than the one of its name."""


def heading(task: str, rows: Sequence[Row]) -> str:
    """Name the task, and what is the same in all its rows."""
    facts, settings = _common(rows)
    rest = {key: value for key, value in settings.items() if key not in facts}
    pieces = [*facts.values(), *_written(rest)]
    return f"{task}: {', '.join(pieces)}" if pieces else task


def names(rows: Sequence[Row]) -> list[str]:
    """Return each row's algorithm, with its aggregator if the user chose several."""
    _, settings = _common(rows)
    return [
        f"{run['algorithm']} {run['aggregator']}"
        if "aggregator" in _settings(run).keys() - settings.keys()
        else run["algorithm"]
        for run in (row.first for row in rows)
    ]


def details(rows: Sequence[Row]) -> list[str]:
    """Return, for each row, what sets it apart beside its name and back end."""
    facts, settings = _common(rows)
    found = []
    for run in (row.first for row in rows):
        own = {key: value for key, value in _settings(run).items() if key not in settings}
        own.pop("aggregator", None)
        # A fact that differs because of a setting is told by that setting already.
        untold = [
            text
            for key, text in _facts(run).items()
            if key not in facts and not _is_told(key, rows)
        ]
        found.append(" ".join([*_written(own), *(f"[{text}]" for text in untold)]))
    return found


def _common(rows: Sequence[Row]) -> tuple[dict[str, Any], dict[str, Any]]:
    runs = [row.first for row in rows if row.first["data"]]
    return _shared([_facts(run) for run in runs]), _shared([_settings(run) for run in runs])


def _shared(each: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    first = each[0] if each else {}
    return {k: v for k, v in first.items() if all(k in one and one[k] == v for one in each)}


def _is_told(fact: str, rows: Sequence[Row]) -> bool:
    """Return whether the user's settings alone decide a fact, whatever the algorithm."""
    deciders = _DECIDERS.get(fact, {fact})
    seen: dict[str, set[str]] = {}
    for run in (row.first for row in rows if row.first["data"]):
        given = [(k, v) for k, v in _settings(run).items() if k.rpartition(".")[2] in deciders]
        seen[repr(given)] = seen.get(repr(given), set()) | {_facts(run)[fact]}
    return all(len(texts) == 1 for texts in seen.values())


def _settings(run: Run) -> dict[str, Any]:
    return {key.removeprefix(f"{run['algorithm']}."): value for key, value in run["given"].items()}


def _written(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key}={value}" for key, value in settings.items()]


def _facts(run: Run) -> dict[str, str]:
    """Describe the experiment, under the names of the options that would say the same."""
    data, options = run["data"], run["options"]
    if not data:
        return {}
    split = {"own": "the data's own", "iid": "IID"}.get(data["partition"])
    split = split or f"Dirichlet {data['alpha']:g}"
    clients = f"{data['clients']:,} clients ({split})"
    about = "about " if options["sampling"] == "poisson" else ""
    limit = "up to " if options.get("max_epsilon") else ""
    return {
        "clients": "1 client" if data["clients"] == 1 else clients,
        "clients_per_round": f"{about}{options['clients_per_round']} a round",
        "rounds": f"{limit}{options['rounds']:,} round{'s' if options['rounds'] > 1 else ''}",
        "model": options["model"],
        "score_on": f"{data['test_examples']:,} {options['score_on']} rows",
    }
