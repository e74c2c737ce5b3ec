"""Printing for the commands."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedreg.printing import printable

WIDTH = 100


class _Console(Console):
    def render_str(self, text: str, **style: Any) -> Text:
        """Every string passes through here, a table's cells too."""
        return super().render_str(printable(text), **style)


def console() -> Console:
    """Return a console that obeys no markup or escape code in a name, at most 100 columns wide."""
    made = _Console(markup=False, emoji=False, highlight=False)
    made.width = min(made.width, WIDTH) if made.is_terminal else WIDTH
    return made


def columns(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """Return a plain table whose last column wraps."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table
