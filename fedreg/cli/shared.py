"""What the commands share: some arguments, and their way of printing."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Option

from fedreg.config.settings import parse_key
from fedreg.data.read_options import COLUMN_LISTS
from fedreg.errors import InputError
from fedreg.notes import warning
from fedreg.printing import printable

Names = list[str] | None
Backends = Annotated[
    Names,
    Option(
        "--backend",
        "-b",
        metavar="NAME,..",
        help="Back ends. Default: jax, and tf if installed. A PyTorch module gets jax or torch.",
    ),
]
Device = Annotated[
    str | None, Option(metavar="auto|cpu|gpu", help="Default: auto. gpu without one is an error.")
]
Plugins = Annotated[
    list[Path] | None,
    Option("--plugin", metavar="FILE.py", help="A plugin that is not installed. May be repeated."),
]


def split(lists: Iterable[str]) -> list[str]:
    """Return the items of some comma-separated lists."""
    return [item.strip() for text in lists for item in text.split(",")]


def grid(
    settings: Iterable[str], flags: Iterable[tuple[str, list[Any]]] = (), flag: str = "--set"
) -> dict[str, list[Any]]:
    """Return the values of each key of `--set`, after those that other flags gave."""
    found: dict[str, list[Any]] = {}
    for key, values in (*flags, *(_setting(each, flag) for each in settings)):
        if key in found:
            raise InputError(f"{key} is set twice. For a grid, write {flag} {key}=A,B.")
        found[key] = values
    return found


def single_values(
    settings: Iterable[str], flags: Iterable[tuple[str, list[Any]]] = ()
) -> dict[str, Any]:
    """Return the value of each key, for a command that takes no grid."""
    found = grid(settings, flags)
    if grids := [key for key, values in found.items() if len(values) > 1]:
        raise InputError(f"This command takes one value of {grids[0]}, not a grid.")
    return {key: value for key, (value,) in found.items()}


def _setting(text: str, flag: str) -> tuple[str, list[str]]:
    key, equals, values = text.partition("=")
    if not equals or not key.strip() or not values.strip():
        raise InputError(f"{flag} takes KEY=VALUE, such as client_lr=0.1, not {text!r}.")
    if "=" in values.partition(",")[2]:
        raise InputError(f"Give each option its own {flag}: in {text!r}, commas make a grid.")
    if parse_key(key.strip()).name in COLUMN_LISTS and "," in values:
        raise InputError(f"Commas make a grid. Join columns with +: {text.replace(',', '+')}")
    return key.strip(), split([values])


Force = Annotated[bool, Option("--force", help="Replace a file that fedreg didn't write.")]


WIDTH = 100


def say(text: str) -> None:
    """Print to standard error, which leaves the output to the results."""
    print(printable(text), file=sys.stderr)


def warn(text: str) -> None:
    """Print a warning there."""
    say(warning(text))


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
