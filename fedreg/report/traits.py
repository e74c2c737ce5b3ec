"""What a row is: the user's settings, the facts of its experiment, and what rows share."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from fedreg.printing import short
from fedreg.report.seed_groups import SeedGroup
from fedreg.results.record import SAVING, RunRecord, is_key_for, option_of

_DECIDERS = {
    "clients": ("clients", "partition", "alpha", "shards_per_client", "mode"),
    "clients_per_round": ("clients_per_round", "sampling", "mode"),
    "rounds": ("rounds", "max_epsilon", "target_rounds"),  # The names of fields of `Privacy`.
}
"""The options that account for a fact, where that is more than the one of its name."""
_UNSAID = (*SAVING, *(f"bench.{name}" for name in SAVING), "baseline")
"""They change no figure, or are told elsewhere."""


def settings_of(run: RunRecord) -> dict[str, Any]:
    """Return the user's settings that can change a figure."""
    given = {key.removeprefix(f"{run['algorithm']}."): v for key, v in run["given"].items()}
    return {key: value for key, value in given.items() if key not in _UNSAID}


def facts_of(run: RunRecord) -> dict[str, str]:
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
        "rounds": limit + counted(option_of(run, "bench", "rounds"), "round"),
        "model": run["options"]["model"],
        "score_on": f"{data['test_examples']:,} {option_of(run, 'task', 'score_on')} rows",
    }
    # An algorithm's or a task's default can lower it too, and must not do so unseen.
    if (precision := option_of(run, "run", "precision")) in ("tf32", "bfloat16"):
        facts["precision"] = f"precision={precision}"
    return facts


def common_to(rows: Sequence[SeedGroup]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the facts and the settings of all the rows that ran."""
    runs = [row.first for row in rows if row.first["data"]]
    return shared_by([facts_of(run) for run in runs]), shared_by([settings_of(run) for run in runs])


def shared_by(each: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the items that all of some mappings have."""
    first = each[0] if each else {}
    return {k: v for k, v in first.items() if all(k in one and one[k] == v for one in each)}


def untold_facts(rows: Sequence[SeedGroup]) -> set[str]:
    """Return the facts that differ, unless that is because of a setting, which then tells them."""
    differing = {key for row in rows for key in facts_of(row.first)} - common_to(rows)[0].keys()
    return {key for key in differing if not _is_told(key, rows)}


def _is_told(fact: str, rows: Sequence[SeedGroup]) -> bool:
    """Return whether the user's settings alone decide a fact, whatever the algorithm."""
    deciders = _DECIDERS.get(fact, (fact,))
    seen: dict[str, set[str]] = {}
    for run in (row.first for row in rows if row.first["data"]):
        given = [(k, v) for k, v in settings_of(run).items() if is_key_for(k, deciders)]
        seen[repr(given)] = seen.get(repr(given), set()) | {facts_of(run).get(fact, "")}
    return all(len(texts) == 1 for texts in seen.values())


def with_file_names(settings: Mapping[str, Any], longest: int = 200) -> dict[str, Any]:
    """Return some settings with each file's name in place of its path."""

    def cut(key: str, value: Any) -> Any:
        is_text = isinstance(value, str) and not is_key_for(key, ("local", "frozen"))
        return short(PurePath(value).name or value, longest) if is_text else value

    return {key: cut(key, value) for key, value in settings.items()}


def partition_of(data: Mapping[str, Any]) -> str:
    """Say how the rows went to clients."""
    match data["partition"]:
        case "own":
            return "the data's own"
        case "iid":
            return "IID"
        case "shards":
            return f"{counted(data['shards_per_client'], 'shard')} each"
        case "capped-dirichlet":
            return f"capped Dirichlet {data['alpha']:g}"
        case "dirichlet":
            return f"Dirichlet {data['alpha']:g}"
    return str(data["partition"])


def has_asynchronous(rows: Sequence[SeedGroup]) -> bool:
    """Return whether any row has a buffer."""
    return any(row.first["asynchronous"] for row in rows)


def worded(fact: str, is_asynchronous: bool) -> str:
    """An asynchronous run has so many clients at work, whatever its rounds."""
    return fact.replace(" a round", " at a time") if is_asynchronous else fact


def counted(count: int, noun: str) -> str:
    """Return a number with its noun."""
    return f"{count:,} {noun}s" if count > 1 else f"{count} {noun}"
