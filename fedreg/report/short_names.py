"""Short names for methods, which hold in all columns, and what those names leave out."""

import collections
import operator
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from fedreg.report.seed_groups import SeedGroup
from fedreg.report.traits import (
    common_to,
    facts_of,
    has_asynchronous,
    settings_of,
    shared_by,
    untold_facts,
    with_file_names,
    worded,
)
from fedreg.results.record import SCORING, RunRecord, is_key_for, written

LONGEST_NAME, LONGEST_VALUE = 32, 20
K = TypeVar("K")


def short_names(
    columns: Sequence[Sequence[SeedGroup]], hidden: Collection[str] = ()
) -> tuple[dict[SeedGroup, str], list[str]]:
    """Return a name for each row of some columns, and sentences on what the names leave out.

    A method has one name in all columns. The `hidden` options are told by the columns themselves.
    """
    everyone = list(dict.fromkeys(row for column in columns for row in column))
    (facts, common), unsaid = common_to(everyone), tuple(hidden)
    untold = {key for column in columns for key in untold_facts(column)}
    own = {
        row: {
            k: v
            for k, v in settings_of(row.first).items()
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
    found, legend, is_asynchronous = dict[SeedGroup, str](), [], has_asynchronous(everyone)
    taken, usual, left_out = collections.Counter[str](), _usual([*own.values()]), dict[str, Any]()
    for base, rows in _by(everyone, _base).items():
        keys = list(telling[base])
        methods = list(_by(rows, lambda row: repr([*map(traits[row].get, keys)])).values())  # noqa: B023
        settings = [shared_by([own[row] for row in each]) for each in methods]
        for each in settings:
            plain = [k for k, v in usual.items() if k not in keys and k in each and each[k] == v]
            left_out |= {key: each.pop(key) for key in plain}
        chosen = [{k: traits[each[0]][k] for k in keys if k in traits[each[0]]} for each in methods]
        whole = chosen if rows[0].first["label"] else list(map(operator.or_, settings, chosen))
        for method, name, full in zip(
            methods, _shortest(base, whole, chosen), settings, strict=True
        ):
            taken[name] += 1  # A label may be what another row's settings spell.
            name += f" ({taken[name]})" * (taken[name] > 1)
            found |= dict.fromkeys(method, name)
            alike = shared_by([facts_of(row.first) for row in method])
            rest = [
                worded(v, is_asynchronous) for k, v in alike.items() if k in untold - facts.keys()
            ]
            pieces = [method[0].first["algorithm"], *written(full), *rest]
            if rest or name.lower() != " ".join([pieces[0], *_spelt(full)]).lower():
                legend.append(f"{name}: {', '.join(pieces[pieces[0] == name :])}.")
    if left_out:
        legend.insert(0, f"Unless said otherwise, a row has {', '.join(written(left_out))}.")
    return found, legend


def uneven(rows: Sequence[SeedGroup], hidden: Collection[str]) -> Iterator[tuple[SeedGroup, str]]:
    """Yield each of one method's rows that has settings which its others lack, with those."""
    settings = {row: settings_of(row.first) for row in rows if row.first["data"]}
    shared, unsaid = shared_by([*settings.values()]), (*hidden, *SCORING, "eval_every")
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
            yield row, ", ".join(written(with_file_names(apart)))


def _usual(settings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the options that all rows set, each with any value that most of them have."""
    counts = collections.Counter((k, repr(v)) for each in settings for k, v in each.items())
    keys = collections.Counter(key for each in settings for key in each)
    return {
        key: value
        for each in settings
        for key, value in each.items()
        if keys[key] == len(settings) < 2 * counts[key, repr(value)]
    }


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
        same = shared_by(more)
        for row, each in zip(rivals, more, strict=True):
            traits[row].update({k: v for k, v in each.items() if k not in same})
        same = shared_by([traits[row] for row in rivals])
        keys = list(dict.fromkeys(k for row in rivals for k in traits[row] if k not in same))
        if len({repr([*map(traits[row].get, keys)]) for row in rivals}) == len(rivals):
            break
    return keys


def _shortest(
    base: str, whole: Sequence[Mapping[str, Any]], telling: Sequence[Mapping[str, Any]]
) -> list[str]:
    """Name some methods by all their settings, or the telling ones, or just the values of those."""

    forms = (
        (_spelt(with_file_names(each, LONGEST_VALUE)) for each in whole),
        (_spelt(with_file_names(each, LONGEST_VALUE)) for each in telling),
        (
            [text.partition("=")[2] for text in written(with_file_names(each, LONGEST_VALUE))]
            for each in telling
        ),
        map(_spelt, telling),
    )
    *names, uncut = ([" ".join([base, *words]) for words in form] for form in forms)
    distinct = [each for each in names if len(set(each)) == len(each)] or [uncut]
    return next((each for each in distinct if max(map(len, each)) <= LONGEST_NAME), distinct[-1])


def _spelt(settings: Mapping[str, Any]) -> list[str]:
    return [
        re.sub("^aggregator=|(?<=^from)=", lambda m: " " * (m[0] == "="), each)
        for each in written(settings)
        if each != "mode=federated"
    ]
