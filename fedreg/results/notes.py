"""A note: something that the reader of a table should know about some of its rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

WARNING = "Warning: "
"""Parts, tasks and results.json give notes as text. This starts one that is a warning."""


@dataclass(frozen=True)
class Note:
    """One or more whole sentences."""

    text: str
    severity: Literal["info", "warning", "failure"] = "info"
    """A warning says that a figure may mislead, and a failure why a run has none."""
    rows: frozenset[int] | None = None
    """The places in the table of the rows that it is about. None stands for all of them."""

    @classmethod
    def parse(cls, text: str) -> "Note":
        """Return the note that some text stands for."""
        return cls(text.removeprefix(WARNING), "warning" if text.startswith(WARNING) else "info")

    def __str__(self) -> str:
        return WARNING + self.text if self.severity == "warning" else self.text

    def about(self, *rows: int) -> "Note":
        """Return the note, as one about these rows."""
        return replace(self, rows=frozenset(rows))

    def concerns(self, row: int) -> bool:
        """Return whether it is about the row in this place."""
        return self.rows is None or row in self.rows


def warning(text: str) -> Note:
    """Return a warning about all rows."""
    return Note(text, "warning")


def outside_epsilon(pooled: Iterable[str]) -> Note:
    """Return the warning that an epsilon needs if something was computed from all clients."""
    return warning(
        f"epsilon doesn't cover what was computed from all clients' data: {'; '.join(pooled)}."
    )


def no_guarantee(reason: str) -> Note:
    """Return the warning of a run that adds noise, but has no epsilon."""
    return warning(f"{reason}, so epsilon doesn't hold, and there is no privacy guarantee.")


def each_once(notes: Iterable[Note]) -> list[Note]:
    """Join the notes that say the same into one, which is about all of their rows."""
    joined: dict[str, Note] = {}
    for note in notes:
        rows = joined.get(str(note), note).rows
        both = None if rows is None or note.rows is None else rows | note.rows
        joined[str(note)] = replace(note, rows=both)
    return list(joined.values())
