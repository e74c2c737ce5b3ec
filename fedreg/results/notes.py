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


def no_guarantee(reason: str) -> Note:
    """Return the warning of a run that adds noise, but has no epsilon."""
    return warning(f"{reason}, so there is no epsilon, and no privacy guarantee.")


def each_once(notes: Iterable[Note]) -> list[Note]:
    """Join the notes that say the same into one, which is about all of their rows."""
    alike: dict[str, list[Note]] = {}
    for note in notes:
        alike.setdefault(str(note), []).append(note)

    def joined(same: list[Note]) -> Note:
        rows = [note.rows for note in same if note.rows is not None]
        return replace(same[-1], rows=frozenset().union(*rows) if len(rows) == len(same) else None)

    return list(map(joined, alike.values()))
