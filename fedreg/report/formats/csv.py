"""The results as CSV: a line for each row, with every figure in full."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from fedreg.printing import inert, one_line
from fedreg.report.row_stats import RowStats
from fedreg.report.seed_groups import Estimate, estimate
from fedreg.report.summary import TaskSummary
from fedreg.results.record import written
from fedreg.results.scoring import ATTACK_SUCCESS, COSTS


def as_csv(summaries: Sequence[TaskSummary]) -> str:
    """Return all tasks' rows under one header. A figure that doesn't apply is blank."""
    records = [_record(s, place, row) for s in summaries for place, row in enumerate(s.rows)]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(
        [list(records[0]), *(map(_inert, each.values()) for each in records)] if records else []
    )
    return text.getvalue().removesuffix("\n")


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
    }


def _named(summary: TaskSummary, place: int) -> str:
    return f"{summary.labels[place]} on {summary.rows[place].group.first['backend']}"


def _both(name: str, found: Estimate) -> dict[str, float | None]:
    return {name: found.mean, f"{name}_ci95": found.interval}


def _inert(value: Any) -> Any:
    return inert(one_line(value)) if isinstance(value, str) else value
