"""One task's results, in no format yet: a heading, the rows with their labels, and the notes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fedreg.notes import Note
from fedreg.printing import one_line
from fedreg.report import labels
from fedreg.report.client_stats import ClientStats, client_stats_of
from fedreg.report.notes import notes_of
from fedreg.report.row_stats import RowStats, rows_of, shown_metrics
from fedreg.report.saved_metrics import EPSILONS
from fedreg.report.seed_groups import SeedGroup, Tables
from fedreg.report.short_names import short_names
from fedreg.saving import safe

INTERVALS = "Means over all seeds; ± is the 95% interval."


@dataclass(frozen=True)
class TaskSummary:
    """One task's results. Scores are compared within a task only."""

    task: str
    heading: str
    rows: Sequence[RowStats]
    labels: Sequence[str]
    legend: Sequence[str]
    """What the labels stand for."""
    findings: Sequence[Note]
    clients: Sequence[ClientStats]
    """For each row."""
    stem: str
    """What the names of its figures start with. It has the metric if the task has several."""

    @cached_property
    def notes(self) -> list[Note]:
        """All that stands under its tables."""
        is_mean = any(len(row.group.finished) > 1 for row in self.rows)
        means = [INTERVALS] * is_mean
        means += labels.personal_note(
            [*zip(self.labels, (r.group for r in self.rows), strict=True)]
        )
        return [*map(Note, (*self.legend, *means)), *self.findings]

    @cached_property
    def marked_labels(self) -> list[str]:
        """The labels as a table or a figure shows them, with any dagger."""
        pairs = zip(self.labels, self.rows, strict=True)
        return [one_line(f"{label} {row.mark}") for label, row in pairs]

    @cached_property
    def metrics(self) -> list[str]:
        """The metrics that have a column, with the main one first."""
        return shown_metrics(self.rows)

    @cached_property
    def has_clock(self) -> bool:
        """Whether any row has a simulated time."""
        return any(row.simulated_s.n for row in self.rows)

    @cached_property
    def epsilons(self) -> list[str]:
        """The names of those that any row has."""
        return [n for n in EPSILONS if any(row.epsilon(n) is not None for row in self.rows)]

    @cached_property
    def has_unequal_updates(self) -> bool:
        """Whether the rows' numbers of updates differ by more than a twentieth."""
        counts = [row.updates for row in self.rows if row.updates is not None]
        return max(counts, default=0) > 1.05 * min(counts, default=0)

    @cached_property
    def has_frozen(self) -> bool:
        """Whether any row's model has frozen weights."""
        return any(row.frozen_bytes for row in self.rows)

    @cached_property
    def score_name(self) -> str:
        """The main metric, and which evaluations count if that isn't the last."""
        name = self.rows[0].scores[0]
        rules = {r.group.first["scoring"]["score"] for r in self.rows}
        return name if len(rules) > 1 or rules == {"last"} else f"{name} ({rules.pop()})"

    def shortened(self) -> "TaskSummary":
        """Return the summary with short labels, which are spelt out in the notes."""
        names, legend = short_names([[row.group for row in self.rows]])
        own = [names[row.group] for row in self.rows]
        return replace(
            self, labels=own, legend=legend, findings=notes_of(self.rows, own, self.clients)
        )


def summary_of(
    groups: Sequence[SeedGroup], names: Sequence[str], legend: Sequence[str] = (), stem: str = ""
) -> TaskSummary:
    """Return the summary of some rows of one task and main metric."""
    task, rows = groups[0].first["task"], rows_of(groups)
    heading, clients = labels.heading(task, groups), client_stats_of(rows)
    findings = notes_of(rows, names, clients)
    return TaskSummary(task, heading, rows, names, legend, findings, clients, safe(stem))


def summaries_of(tables: Tables) -> list[TaskSummary]:
    """Return a summary for each task, and for each main metric that was chosen for it."""
    found = []
    for (task, metric), groups in tables.items():
        stem = task if sum(other == task for other, _ in tables) == 1 else f"{task}-{metric}"
        pairs = zip(labels.names(groups), labels.details(groups), strict=True)
        names = [f"{name} {details}".strip() for name, details in pairs]
        found.append(summary_of(groups, names, [*labels.legend(groups)], stem))
    return found
