"""The results as CSV: a line for each row, with every figure in full."""

import csv
import io
from collections.abc import Iterator
from typing import Any

from fedreg.printing import inert, one_line
from fedreg.report import paper_table
from fedreg.report.comparison import Comparison, Report
from fedreg.report.row_stats import RowStats
from fedreg.report.seed_groups import Estimate, estimate
from fedreg.report.summary import TaskSummary
from fedreg.results.record import written
from fedreg.results.scoring import ATTACK_SUCCESS, COSTS


def as_csv(report: Report) -> str:
    """Return all tasks' rows under one header. A figure that doesn't apply is blank."""
    if report.is_wide:
        records = list(_wide(report.comparisons[0]))
    else:
        records = [_record(s, n, row) for s in report.summaries for n, row in enumerate(s.rows)]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(
        [map(_inert, records[0]), *(map(_inert, each.values()) for each in records)]
        if records
        else []
    )
    return text.getvalue().removesuffix("\n")


def _wide(comparison: Comparison) -> Iterator[dict[str, Any]]:
    """Yield a line for each metric and method, with several figures for each column."""
    spread, groups = comparison.view.spread or "sd", paper_table.by_metric(comparison)
    titles = [each.title or "mean" for each in groups[0]]
    if len(set(titles)) < len(titles):
        titles = [f"{title} {each.metric}" for title, each in zip(titles, groups[0], strict=True)]
    said: dict[tuple[str, str], list[str]] = {}
    for column in comparison.columns:
        for note in (each for each in column.summary.findings if each.severity != "info"):
            for n in range(len(column.summary.rows)) if note.rows is None else note.rows:
                key = column.summary.labels[n], column.summary.rows[n].group.first["backend"]
                said.setdefault(key, []).append(
                    f"At {column.title}: {note}" if column.title else note
                )
    for columns in groups:
        metric = " ".join(dict.fromkeys(each.metric for each in columns))
        for method in paper_table.methods_of(comparison, columns):
            line: dict[str, Any] = {"method": method[0], "backend": method[1], "metric": metric}
            for title, each in zip(titles, columns, strict=True):
                cell = each.cells.get(method)
                line[title] = cell and cell.found.mean
                figures = {
                    spread: cell and cell.found.interval,
                    "n": cell and cell.found.n,
                    "best": cell and cell.is_best,
                    "baseline": cell and cell.baseline,
                    "p": cell and cell.p,
                    "p_holm": cell and cell.holm,
                }
                line |= {f"{title} {name}": value for name, value in figures.items()}
            yield line | {"warnings": " ".join(said.get(method, ()))}


def _record(summary: TaskSummary, place: int, row: RowStats) -> dict[str, Any]:
    """A new column goes last, so that the others keep their places."""
    group, labels = row.group, summary.labels
    run, tuning = group.first, group.first["tuning"]
    second = (*(run["scores"] or row.scores), "")[1]
    costs = row.to_target or dict.fromkeys(COSTS, estimate(()))
    changes = summary.clients[place].changes
    faults = [each for each in group.runs if each["status"] != "ok"]
    notes = [note for note in summary.notes if note.concerns(place)]
    return {
        "task": summary.task,
        "label": labels[place],
        "algorithm": run["algorithm"],
        "aggregator": run["aggregator"],
        "backend": run["backend"],
        "settings": " ".join(written(run["given"])),
        "n": row.score.n,
        "seeds": group.seeds,
        "metric": row.scores[0],
        "evaluation": run["scoring"]["score"],
        **_both("score", row.score),
        "second_metric": second,
        **_both("second", group.metric(second)),
        "baseline": None if row.baseline is None else labels[row.baseline],
        **_both("difference", row.difference),
        "pairs": None if row.baseline in (None, place) else row.difference.n,
        **_both("by_client", row.by_client),
        **_both("worst_tenth", row.worst_tenth),
        "target": run["scoring"]["target"],
        "reached": None if run["scoring"]["target"] is None else row.reached,
        **{f"{cost}_to_target": costs[cost].mean for cost in COSTS[:3]},
        "weight_difference": row.agreement and row.agreement.difference,
        "weights_against": row.agreement and _named(summary, row.agreement.other),
        "epsilon": row.epsilon(),
        "chosen": " ".join(written(tuning["chosen"] or {})) if tuning else "",
        "trials": len(tuning["trials"]) if tuning else None,
        "round_ms": group.timing("round_ms").mean,
        "compile_s": group.timing("compile_s").mean,
        "contended": group.is_contended,
        "bytes_per_round": row.a_round("bytes_up", "bytes_down"),
        "device": row.device,
        "source_sha256": run["data"].get("source_sha256"),
        "failures": " ".join(f"Seed {r['seed']} {r['status']}: {r['error']}" for r in faults),
        "warnings": " ".join(str(note) for note in notes if note.severity == "warning"),
        "notes": " ".join(str(note) for note in notes if note.severity == "info"),
        "baseline_accuracy": group.metric("baseline_accuracy").mean,
        "mark": row.mark,
        **_both("global_score", group.metric(f"global_{row.scores[0]}")),
        "clients_gained": changes and changes.gained,
        "clients_lost": changes and changes.lost,
        "bytes_up_per_round": row.a_round("bytes_up"),
        "bytes_down_per_round": row.a_round("bytes_down"),
        "simulated_s": row.simulated_s.mean,
        **{f"{cost}_to_target": costs[cost].mean for cost in COSTS[3:]},
        "updates": row.updates,
        "global_epsilon": row.epsilon("global_epsilon"),
        "bytes_down_once": row.frozen_bytes,
        **_both(ATTACK_SUCCESS, group.metric(ATTACK_SUCCESS)),
        **_both("client_sd", row.client_sd),
    }


def _named(summary: TaskSummary, place: int) -> str:
    return f"{summary.labels[place]} on {summary.rows[place].group.first['backend']}"


def _both(name: str, found: Estimate) -> dict[str, float | None]:
    return {name: found.mean, f"{name}_ci95": found.interval}


def _inert(value: Any) -> Any:
    return inert(one_line(value)) if isinstance(value, str) else value
