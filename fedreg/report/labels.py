"""Telling a task's rows apart: what they share goes in the heading, and the rest in labels."""

import collections
import operator
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, TypeVar

from fedreg.printing import short
from fedreg.report.seed_groups import SeedGroup
from fedreg.results.record import SAVING, SCORING, RunRecord, is_key_for, option_of, written

_DECIDERS = {
    "clients": ("clients", "partition", "alpha", "shards_per_client", "mode"),
    "clients_per_round": ("clients_per_round", "sampling", "mode"),
    "rounds": ("rounds", "max_epsilon", "target_rounds"),  # The names of fields of `Privacy`.
}
"""The options that account for a fact, where that is more than the one of its name."""
_UNSAID = (*SAVING, *(f"bench.{name}" for name in SAVING), "baseline")
"""They change no figure, or are told elsewhere."""
LONGEST_NAME = 32
K = TypeVar("K")


def heading(task: str, rows: Sequence[SeedGroup], is_brief: bool = False) -> str:
    """Name the task, and what is the same in all its rows. A brief one suits a paper's caption."""
    facts, settings = _common(rows)
    if is_brief:
        settings = _cut({k: v for k, v in settings.items() if not is_key_for(k, ("eval_every",))})
    told = {prefix + name for name in facts for prefix in ("", "run.", "bench.")}
    sizes = {row.first["data"]["clients"] for row in rows if row.first["data"]}
    if "clients" not in facts and len(sizes - {1}) == 1:  # Only their partitions differ.
        deals = {
            row.first["data"]["partition"] for row in rows if row.finished and not row.is_central
        }
        how = f" ({deals.pop()})".replace("dirichlet", "Dirichlet") if len(deals) == 1 else ""
        facts, told = {"clients": counted(max(sizes), "client") + how} | facts, told | {"clients"}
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
    settings, untold = _common(rows)[1], _untold(rows)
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


def short_names(
    columns: Sequence[Sequence[SeedGroup]], hidden: Collection[str] = ()
) -> tuple[dict[SeedGroup, str], list[str]]:
    """Return a name for each row of some columns, and sentences on what the names leave out.

    A method has one name in all columns. The `hidden` options are told by the columns themselves.
    """
    everyone = list(dict.fromkeys(row for column in columns for row in column))
    (facts, common), unsaid = _common(everyone), tuple(hidden)
    untold = {key for column in columns for key in _untold(column)}
    own = {
        row: {
            k: v
            for k, v in _settings(row.first).items()
            if k not in common and not is_key_for(k, unsaid)
        }
        for row in everyone
    }
    traits = {row: dict(own[row]) for row in everyone}
    telling: dict[str, dict[str, None]] = {}
    for column in columns:
        for (base, _), rivals in _by(
            column, lambda row: (_base(row), row.first["backend"])
        ).items():
            telling.setdefault(base, {}).update(dict.fromkeys(_telling(rivals, traits)))
    found, legend, is_asynchronous = dict[SeedGroup, str](), [], _has_asynchronous(everyone)
    taken = collections.Counter[str]()
    for base, rows in _by(everyone, _base).items():
        keys = list(telling[base])
        methods = list(_by(rows, lambda row: repr([*map(traits[row].get, keys)])).values())  # noqa: B023
        settings = [_shared([own[row] for row in each]) for each in methods]
        chosen = [{k: traits[each[0]][k] for k in keys if k in traits[each[0]]} for each in methods]
        whole = chosen if rows[0].first["label"] else list(map(operator.or_, settings, chosen))
        for method, name, full in zip(
            methods, _shortest(base, whole, chosen), settings, strict=True
        ):
            taken[name] += 1  # A label may be what another row's settings spell.
            name += f" ({taken[name]})" * (taken[name] > 1)
            found |= dict.fromkeys(method, name)
            alike = _shared([_facts(row.first) for row in method])
            rest = [
                _worded(v, is_asynchronous) for k, v in alike.items() if k in untold - facts.keys()
            ]
            pieces = [method[0].first["algorithm"], *written(full), *rest]
            if rest or name.lower() != " ".join([pieces[0], *_spelt(full)]).lower():
                legend.append(f"{name}: {', '.join(pieces[pieces[0] == name :])}.")
    return found, legend


def uneven(rows: Sequence[SeedGroup], hidden: Collection[str]) -> Iterator[tuple[SeedGroup, str]]:
    """Yield each of one method's rows that has settings which its others lack, with those."""
    settings = {row: _settings(row.first) for row in rows if row.first["data"]}
    shared, unsaid = _shared([*settings.values()]), (*hidden, *SCORING, "eval_every")
    differing = {k for own in settings.values() for k in own if k not in shared}
    # A number that only some of them have a use for, such as attackers, is no difference.
    values = {
        key: {
            repr(own.get(key, row.first["options"].get(name)))
            for row, own in settings.items()
            if key in own or name in row.first["options"]
        }
        for key in differing
        for name in key.split(".")[-1:]
    }
    for row, own in settings.items():
        apart = {
            key: value
            for key, value in own.items()
            if key in differing
            and not is_key_for(key, unsaid)
            and (isinstance(value, str) or len(values[key]) > 1)
        }
        if apart:
            yield row, ", ".join(written(_cut(apart)))


def _base(row: SeedGroup) -> str:
    return row.first["label"] or row.first["algorithm"]


def _by(rows: Iterable[SeedGroup], key: Callable[[SeedGroup], K]) -> dict[K, list[SeedGroup]]:
    found: dict[K, list[SeedGroup]] = {}
    for row in rows:
        found.setdefault(key(row), []).append(row)
    return found


def _telling(rivals: Sequence[SeedGroup], traits: Mapping[SeedGroup, dict[str, Any]]) -> list[str]:
    """Return the keys that tell some rows of one name apart. If their settings don't, add more."""
    sources: list[Callable[[int, RunRecord], Mapping[str, Any]]] = [
        lambda _, run: {},
        lambda _, run: {"from": run.get("folder")},
        lambda _, run: run["options"],
        lambda place, _: {"entry": place + 1},
    ]
    for source in sources:
        more = [source(place, row.first) for place, row in enumerate(rivals)]
        same = _shared(more)
        for row, each in zip(rivals, more, strict=True):
            traits[row].update({k: v for k, v in each.items() if k not in same})
        same = _shared([traits[row] for row in rivals])
        keys = list(dict.fromkeys(k for row in rivals for k in traits[row] if k not in same))
        if len({repr([*map(traits[row].get, keys)]) for row in rivals}) == len(rivals):
            break
    return keys


def _shortest(
    base: str, whole: Sequence[Mapping[str, Any]], telling: Sequence[Mapping[str, Any]]
) -> list[str]:
    """Name some methods by all their settings, or the telling ones, or just the values of those."""

    forms = (
        (_spelt(_cut(each)) for each in whole),
        (_spelt(_cut(each)) for each in telling),
        ([text.partition("=")[2] for text in written(_cut(each))] for each in telling),
        map(_spelt, telling),
    )
    *names, uncut = ([" ".join([base, *words]) for words in form] for form in forms)
    distinct = [each for each in names if len(set(each)) == len(each)] or [uncut]
    return next((each for each in distinct if max(map(len, each)) <= LONGEST_NAME), distinct[-1])


def _cut(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return some settings with each file's name in place of its path."""

    def cut(key: str, value: Any) -> Any:
        is_text = isinstance(value, str) and not is_key_for(key, ("local", "frozen"))
        return short(PurePath(value).name or value, 20) if is_text else value

    return {key: cut(key, value) for key, value in settings.items()}


def _spelt(settings: Mapping[str, Any]) -> list[str]:
    return [
        re.sub("^aggregator=|(?<=^from)=", lambda m: " " * (m[0] == "="), each)
        for each in written(settings)
        if each != "mode=federated"
    ]


def _untold(rows: Sequence[SeedGroup]) -> set[str]:
    """Return the facts that differ, unless that is because of a setting, which then tells them."""
    differing = {key for row in rows for key in _facts(row.first)} - _common(rows)[0].keys()
    return {key for key in differing if not _is_told(key, rows)}


def personal_note(rows: Sequence[tuple[str, SeedGroup]]) -> list[str]:
    """Name the personal ones among some labelled rows, if there are others too."""
    personal = ", ".join(dict.fromkeys(label for label, row in rows if row.is_personal))
    is_mixed = personal and any(row.finished and not row.is_personal for _, row in rows)
    return [f"Each client's own model is scored for {personal}."] if is_mixed else []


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
            return f"{counted(data['shards_per_client'], 'shard')} each"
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


def counted(count: int, noun: str) -> str:
    """Return a number with its noun."""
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
        "rounds": limit + counted(option_of(run, "bench", "rounds"), "round"),
        "model": run["options"]["model"],
        "score_on": f"{data['test_examples']:,} {option_of(run, 'task', 'score_on')} rows",
    }
    # An algorithm's or a task's default can lower it too, and must not do so unseen.
    if (precision := option_of(run, "run", "precision")) in ("tf32", "bfloat16"):
        facts["precision"] = f"precision={precision}"
    return facts
