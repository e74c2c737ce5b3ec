"""A note: something that the reader of a table should know about some of its rows."""

from collections.abc import Iterable
from typing import Any, Literal, Self, TypeAlias

Severity: TypeAlias = Literal["info", "warning", "failure"]
WARNING = "Warning: "
"""As text, as in results.json, a warning starts with this."""


class Note(str):
    """Whole sentences, with a severity. As text it is what a reader sees."""

    text: str
    """The sentences alone."""
    severity: Severity
    """A warning says that a figure may mislead, and a failure why a run has none."""
    rows: frozenset[int] | None
    """The places in a report's table of the rows that it is about. None stands for all of them."""

    def __new__(
        cls, text: str, severity: Severity = "info", rows: frozenset[int] | None = None
    ) -> Self:
        note = super().__new__(cls, WARNING * (severity == "warning") + text)
        note.text, note.severity, note.rows = text, severity, rows
        return note

    def __reduce__(self) -> tuple[Any, ...]:
        return Note, (self.text, self.severity, self.rows)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the note that some text stands for."""
        return cls(text.removeprefix(WARNING), "warning" if text.startswith(WARNING) else "info")

    def about(self, *rows: int) -> "Note":
        """Return the note, as one about these rows."""
        return Note(self.text, self.severity, frozenset(rows))

    def concerns(self, row: int) -> bool:
        """Return whether it is about the row in this place."""
        return self.rows is None or row in self.rows


def warning(text: str) -> Note:
    """Return a note which says that a figure may mislead. Its text starts in lower case."""
    return Note(text, "warning")


def no_guarantee(reason: str) -> Note:
    """Return the warning of a run that adds noise, but has no epsilon."""
    return warning(f"{reason}, so there is no epsilon, and no privacy guarantee.")


def each_once(notes: Iterable[Note]) -> list[Note]:
    """Join the notes that say the same into one, which is about all of their rows."""
    alike: dict[str, list[Note]] = {}
    for note in notes:
        alike.setdefault(str(note), []).append(note)

    def joined(same: list[Note]) -> Note:
        if any(note.rows is None for note in same):
            return Note(same[-1].text, same[-1].severity)
        return same[-1].about(*(row for note in same for row in note.rows or ()))

    return list(map(joined, alike.values()))
