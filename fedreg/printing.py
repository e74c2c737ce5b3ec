"""Showing things: users' text, in which a control character is spelt out, and progress."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control codes but for tab and newline, the codes that reorder text, and undecodable bytes."""
_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")
on_progress = ContextVar[Callable[[int, int, str], object]]("on_progress", default=lambda *_: None)
"""A long task tells this function how much is done, of how much, and of what."""


def printable(text: str) -> str:
    """Return text in which each code that a terminal would obey is spelt out, as in `\\x1b`."""
    return _UNPRINTABLE.sub(lambda code: ascii(code[0])[1:-1], text)


def one_line(text: str) -> str:
    """Return printable text with a single space for each run of white space."""
    return printable(" ".join(text.split()))


def inert(text: str) -> str:
    """Return a CSV's cell so that a spreadsheet doesn't take it for a formula. A number stays."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{printable(text)}" if is_formula else printable(text)


def short(name: str, most: int) -> str:
    """Return a name on one line. A long one is cut in the middle, as names often start alike."""
    name = one_line(name)
    return name if len(name) <= most else f"{name[:5]}\N{HORIZONTAL ELLIPSIS}{name[6 - most :]}"


def some(values: Any, longest: int | None = 40, most: int = 8) -> str:
    """Name the first few of a list."""
    names = [str(each) for each in values[:most]]
    shown = ", ".join(n if n[:longest] == n else f"{n[:longest]}..." for n in names)
    return shown + (f" and {len(values) - most:,} more" if len(values) > most else "")
