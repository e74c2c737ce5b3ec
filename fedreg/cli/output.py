"""Printing for the commands."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table

WIDTH = 100


def console() -> Console:
    """Return a console that prints names as they are, at most 100 columns wide."""
    made = Console(markup=False, emoji=False, highlight=False)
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
