"""One task's results, in no format yet: a heading, the rows with their labels, and the notes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fedreg.printing import one_line
from fedreg.report import labels
from fedreg.report.notes import notes_of
from fedreg.report.row_stats import RowStats, rows_of, shown_metrics
from fedreg.report.seed_groups import groups_by_task
from fedreg.results.notes import Note
from fedreg.results.record import RunRecord


@dataclass(frozen=True)
class TaskSummary:
    """One task's results. Scores are compared within a task only."""

    task: str
    heading: str
    rows: Sequence[RowStats]
    names: Sequence[str]
    details: Sequence[str]
    notes: Sequence[Note]

    @property
    def labels(self) -> list[str]:
        return [f"{n} {d}".strip() for n, d in zip(self.names, self.details, strict=True)]

    @property
    def marked_labels(self) -> list[str]:
        """The labels as a table or a figure shows them, with any dagger."""
        pairs = zip(self.labels, self.rows, strict=True)
        return [one_line(f"{label} {row.mark}") for label, row in pairs]

    @cached_property
    def metrics(self) -> list[str]:
        """The metrics that have a column, with the main one first."""
        return shown_metrics(self.rows)

    @property
    def score_name(self) -> str:
        """The main metric, and which evaluations count if that isn't the last."""
        name = self.rows[0].scores[0]
        rules = {r.group.first["scoring"]["score"] for r in self.rows}
        return name if len(rules) > 1 or rules == {"last"} else f"{name} ({rules.pop()})"

    def shortened(self) -> "TaskSummary":
        """Return the summary with numbers in its labels, which are spelt out in the notes."""
        marks = {d: f"#{n}" for n, d in enumerate(dict.fromkeys(filter(None, self.details)), 1)}
        legend = [Note(f"{mark}: {detail}") for detail, mark in marks.items()]
        details = [marks.get(each, "") for each in self.details]
        return replace(self, details=details, notes=[*legend, *self.notes])


def summaries_of(runs: Sequence[RunRecord]) -> list[TaskSummary]:
    """Return a summary for each task."""
    found = []
    for task, groups in groups_by_task(runs).items():
        names, details = labels.names(groups), labels.details(groups)
        bare = TaskSummary(task, labels.heading(task, groups), rows_of(groups), names, details, ())
        found.append(replace(bare, notes=notes_of(bare.rows, bare.labels)))
    return found
