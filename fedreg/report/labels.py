"""Telling a task's rows apart: what they share goes in the heading, and the rest in labels."""

from collections.abc import Iterator, Sequence
from typing import Any

from fedreg.report.seed_groups import SeedGroup
from fedreg.report.traits import (
    common_to,
    counted,
    facts_of,
    has_asynchronous,
    settings_of,
    shared_by,
    untold_facts,
    with_file_names,
    worded,
)
from fedreg.results.record import is_key_for, written


def heading(task: str, rows: Sequence[SeedGroup], is_brief: bool = False) -> str:
    """Name the task, and what is the same in all its rows. A brief one suits a paper's caption."""
    facts, settings = common_to(rows)
    if is_brief:
        settings = with_file_names(
            {k: v for k, v in settings.items() if not is_key_for(k, ("eval_every",))}
        )
    told = {prefix + name for name in facts for prefix in ("", "run.", "bench.")}
    sizes = {row.first["data"]["clients"] for row in rows if row.first["data"]}
    if "clients" not in facts and len(sizes - {1}) == 1:  # Only their partitions differ.
        deals = {
            row.first["data"]["partition"] for row in rows if row.finished and not row.is_central
        }
        how = f" ({deals.pop()})".replace("dirichlet", "Dirichlet") if len(deals) == 1 else ""
        facts, told = {"clients": counted(max(sizes), "client") + how} | facts, told | {"clients"}
    rest = {key: value for key, value in settings.items() if key not in told}
    pieces = [*(worded(fact, has_asynchronous(rows)) for fact in facts.values()), *written(rest)]
    return f"{task}: {', '.join(pieces)}" if pieces else task


def names(rows: Sequence[SeedGroup]) -> list[str]:
    """Return each row's label; or its algorithm, with its aggregator if the user chose several."""
    _, settings = common_to(rows)
    some_untuned = any(not row.first["tuning"] for row in rows)
    found = []
    for run in (row.first for row in rows):
        is_chosen = "aggregator" in settings_of(run).keys() - settings.keys()
        name = f"{run['algorithm']} {run['aggregator']}" if is_chosen else run["algorithm"]
        if run["tuning"] and some_untuned:
            name += " (tuned)"
        found.append(run["label"] or name)
    return found


def details(rows: Sequence[SeedGroup]) -> list[str]:
    """Return, for each row, what sets it apart beside its name and back end."""
    settings, untold = common_to(rows)[1], untold_facts(rows)
    is_merged = len({row.first.get("folder") for row in rows}) > 1
    found, of_labels, is_any_asynchronous = [], _of_labels(rows), has_asynchronous(rows)
    for run in (row.first for row in rows):
        said = of_labels[run["label"]] if run["label"] else {"aggregator": None}
        own = {k: v for k, v in settings_of(run).items() if k not in settings and k not in said}
        extras = [
            worded(text, is_any_asynchronous)
            for key, text in facts_of(run).items()
            if key in untold
        ]
        extras += [f"from {run['folder']}"] if is_merged else []
        found.append(" ".join([*written(own), *(f"[{text}]" for text in extras)]))
    return found


def personal_note(rows: Sequence[tuple[str, SeedGroup]]) -> list[str]:
    """Name the personal ones among some labelled rows, if there are others too."""
    personal = ", ".join(dict.fromkeys(label for label, row in rows if row.is_personal))
    is_mixed = personal and any(row.finished and not row.is_personal for _, row in rows)
    return [f"Each client's own model is scored for {personal}."] if is_mixed else []


def legend(rows: Sequence[SeedGroup]) -> Iterator[str]:
    """Say what each label stands for."""
    (_, settings), of_labels = common_to(rows), _of_labels(rows)
    for label, run in {row.first["label"]: row.first for row in rows}.items():
        if label:
            own = {k: v for k, v in of_labels[label].items() if k not in settings}
            yield f"{label}: {', '.join([run['algorithm'], *written(own)])}."


def _of_labels(rows: Sequence[SeedGroup]) -> dict[str | None, dict[str, Any]]:
    """Return, by label, the settings that all of its rows share."""
    settings: dict[str | None, list[dict[str, Any]]] = {}
    for row in rows:
        settings.setdefault(row.first["label"], []).append(settings_of(row.first))
    return {label: shared_by(each) for label, each in settings.items()}
