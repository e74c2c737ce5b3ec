"""Headers of several lines: names over units or descriptions, and titles or codes over names."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from fedreg.data import column_names
from fedreg.data.column_names import key
from fedreg.data.formats.csv_header import Header, Row
from fedreg.data.read_options import ReadOptions
from fedreg.data.tables.numerals import NO_NUMBERS, is_number
from fedreg.errors import Question

MOST_LINES, FEWEST_ROWS = 3, 20
_CODE = re.compile(r"[^\W\d]+ ?\d+")


def whole_header(
    path: Path,
    head: Sequence[Row],
    header: Header,
    columns: list[Any],
    options: ReadOptions,
    notes: list[str],
) -> tuple[Header, list[Any]]:
    """Return the header with all of its lines, and the cells below those."""
    if not header.is_written or header.has_row_names:
        return header, columns
    width, names = len(header.names), header.names
    rows = [(line, (cells + [""] * width)[:width]) for line, cells in head]
    above = [cells for line, cells in rows if line < header.line and sum(map(bool, cells)) > 1][-1:]
    below = [row for row in rows if row[0] > header.line]
    lines = [names]
    while options.header != "true" and len(lines) < MOST_LINES and len(below) > 1:
        (line, cells), *below = below
        rest = [column[1:] for column in columns]
        if [cell.lower() for cell in cells] == [name.lower() for name in names]:
            break
        is_sure = _is_header(names, cells, [row for _, row in below], rest, options)
        shown = ", ".join(filter(None, cells))[:80]
        if is_sure is None and len(lines) == 1 and options.header == "auto":
            raise Question(
                f"{path}, line {line} is unlike the rows below it: {shown}.",
                {"it is a second line of the header": "header=two", "it is data": "header=true"},
            )
        if not (is_sure or (is_sure is None and len(lines) == 1)):
            break
        notes.append(f"{path}, line {line} is read as a part of the header: {shown}.")
        lines, header, columns = [*lines, cells], header._replace(line=line), rest
    if len(lines) > 1 and _are_titles(names, lines[1]):
        above, lines = lines[:1], lines[1:]
    elif len(lines) > 1 and _are_codes(names, lines[1]):
        pairs = zip(names, lines[1], strict=True)
        lines.insert(0, [other if other and _CODE.fullmatch(own) else own for own, other in pairs])
    elif len(lines) == 1 and not above:
        return header, columns
    return header._replace(names=_names(lines[0], above, lines[1:], options)), columns


def _is_header(
    names: list[str],
    cells: list[str],
    below: list[list[str]],
    columns: list[Any],
    options: ReadOptions,
) -> bool | None:
    """Return whether a row is a line of the header, or None if that can't be told.

    It is if it has words over the numbers, and nothing that the rows below it have too.
    """
    if set(cells) <= {"", "-"}:  # No column has a unit.
        return True
    filled = [n for n, cell in enumerate(cells) if cell.lower() not in NO_NUMBERS]
    texts = set(map(key, (options.text_columns or "").split("+"))) - {""}
    numbers = sum(is_number(cells[n]) for n in filled)
    if not filled or 2 * numbers >= len(filled):
        return False
    others = [n for n in filled if not is_number(cells[n])]
    if any(pc.index(columns[n], cells[n]).as_py() >= 0 for n in others):
        return False
    words = [
        cells[n]
        for n in others
        if key(names[n]) not in texts and _are_numbers([row[n] for row in below])
    ]
    if not words:
        is_odd = options.header == "two" or any(_repeat(columns[n]) for n in others)
        return None if is_odd and not numbers else False
    if numbers >= len(words):
        return False
    if numbers or any(re.fullmatch(r"[<>~≤≥=]* ?[\d.,]+ ?[^\W\d]*", word) for word in words):
        return None
    return len(set(words)) > 1 or len(words) == len(filled) or options.is_header(cells) or None


def _are_numbers(cells: list[str]) -> bool:
    """The first cell may be of one more line of the header."""
    given = [cell for cell in cells[len(cells) > 2 :] if cell.lower() not in NO_NUMBERS]
    return 4 * sum(map(is_number, given)) > 3 * len(given)


def _repeat(column: Any) -> bool:
    """Return whether a column has a few values only, and each of them several times."""
    counts = pc.value_counts(column).field("counts")
    is_few = len(column) >= max(FEWEST_ROWS, 5 * len(counts))
    return bool(is_few and pc.min(counts).as_py() > 1)


def _are_titles(first: list[str], second: list[str]) -> bool:
    """Return whether the first line has the titles of groups, each once or over all its columns."""
    if any(below and not name for name, below in zip(first[1:], second[1:], strict=True)):
        return True
    return len({b or a for a, b in zip(first, second, strict=True)}) > len(set(first))


def _are_codes(first: list[str], second: list[str]) -> bool:
    """Return whether the first line is mostly such as X1, X2, X3, and the second has names."""
    named = [name for name in first if name]
    codes = sum(bool(_CODE.fullmatch(name)) for name in named)
    return 2 * codes >= len(named) and len(set(filter(None, second))) >= len(named)


def _names(
    main: list[str], above: list[list[str]], below: list[list[str]], options: ReadOptions
) -> list[str]:
    """Return the names of the `main` line. Another line fills its gaps, or has what is sought."""
    names, taken = list(main), set(map(key, main))
    has_label = any(options.is_header([name]) for name in main)
    for line in (*above, *below):
        counts, is_above = collections.Counter(map(key, line)), line in above
        has_gaps = any(name and not own for name, own in zip(line[1:], main[1:], strict=True))
        is_full = is_above and all(line) and not any(map(is_number, line))
        for place, (name, own) in enumerate(zip(line, main, strict=True)):
            is_title = is_above and own and line[place + 1 : place + 2] == [""] and main[place + 1]
            is_single = counts[key(name)] == 1 and key(name) not in taken and not is_title
            if options.is_header([name]):  # Below the names, a y may be a unit.
                is_sought = options.mentions(name) or (is_above and not has_label)
            else:
                is_sought = options.mentions(name) or (is_full and _is_known(name) > _is_known(own))
            # A blank first name stands over row numbers, unless the other line shows otherwise.
            is_gap = not own and (place or has_gaps or _is_known(name))
            if name and (is_gap or (is_single and is_sought and not options.mentions(own))):
                names[place] = name
    return names


def _is_known(name: str) -> bool:
    return column_names.has_role(name) or column_names.is_id(name)
