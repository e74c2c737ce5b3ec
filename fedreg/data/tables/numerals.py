"""Numbers as people write them, with either decimal mark."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--", "\\n", "<na>")
NO_NUMBERS = (
    *MISSING,
    "#div/0!",
    *(sign + inf for sign in ("", "+", "-") for inf in ("inf", "infinity")),
)
"""What counts as missing among numbers."""
_DRESSED = re.compile(r"([+-]?)(?:[$€£¥]\s*)?([+-]?)(.*?)\s*([$€£¥%]?)", re.DOTALL)
_GAPS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_FORMS = {
    mark: re.compile(
        rf"(?=[{sign}]?\d)([1-9]\d{{0,2}}(?:[{group}{_GAPS}]\d{{3}})+|\d*)"
        rf"(?:[{sign}](\d*))?([eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, sign, group in (("point", ".", ","), ("comma", ",", "."))
}


def readings(text: str) -> dict[str, float]:
    """Return a cell's value under each decimal mark that fits it. `1,234` has two."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    dressed = _DRESSED.fullmatch(text)
    assert dressed is not None
    before, after, digits, unit = dressed.groups()
    found = {}
    for mark, form in _FORMS.items():
        if not (before and after) and (parts := form.fullmatch(digits)):
            whole, fraction, exponent = parts.groups("")
            value = float(f"{before}{after}{re.sub(r'[^0-9]', '', whole)}.{fraction}0{exponent}")
            found[mark] = value / 100 if unit == "%" else value
    return found


def is_number(text: str) -> bool:
    """Return whether a cell is a number under some decimal mark."""
    return bool(readings(text))


def both_readings(cells: Iterable[str]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return some cells' values with a decimal point, and with a comma. NaN is no number."""
    found = list(map(readings, cells))
    point, comma = (np.array([each.get(mark, np.nan) for each in found]) for mark in _FORMS)
    return point, comma
