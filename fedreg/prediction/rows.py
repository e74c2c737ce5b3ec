"""New rows, once they have been read."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray


@dataclass
class Rows:
    """Rows in the form of a task's training rows, but not yet scaled."""

    origin: str
    columns: dict[str, NDArray[Any]]
    skipped: NDArray[Any]
    """Whether each row gets no prediction, since it lacks a value or names an unknown item."""
    clients: NDArray[Any] | None = None
    files: NDArray[Any] | None = None
    """Each row's file, if they are from a folder."""
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.skipped)
