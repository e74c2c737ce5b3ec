"""The results as plain text."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import rich.table
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from fedreg.printing import one_line
from fedreg.report import paper_table
from fedreg.report.comparison import Comparison, Report
from fedreg.report.summary import TaskSummary
from fedreg.report.tables import Marked, Table, costs_apart, tables_of

WIDTH = 100
_GAP = 2
_BLANK = "\N{BRAILLE PATTERN BLANK}"
"""Stands for a space at the end of a cell, where rich would strip one."""
BEST = r"\[-?\d[^]]*\](?=\*?( |$))"
"""What the best cells look like, for a terminal to make them bold."""
_TIGHT = {
    "back end": "on",
    "ms/round": "ms/rd",
    "compile s": "comp. s",
    "up/round": "up/rd",
    "down/round": "down/rd",
    "simulated s": "sim. s",
}
_LAYOUTS: Sequence[tuple[int, dict[str, str]]] = (
    (_GAP, {}),
    (1, {}),
    (1, _TIGHT),
    (1, _TIGHT | {"baseline_accuracy": "base acc."}),
    (1, _TIGHT | {"baseline_accuracy": "base acc.", "global_accuracy": "global acc."}),
)
"""The gap between columns, and the headings that are shortened. The first that fits is used."""


class _Layout(NamedTuple):
    headings: list[str]
    gap: int
    width: int


def as_text(report: Report, width: int = WIDTH) -> str:
    """Return the tables with their notes. No figure is cut, even if a table is then too wide."""
    if report.is_wide:
        return "\n".join(_wide(report.comparisons[0], width)).strip()
    blocks = []
    for summary in report.summaries:
        if any(_layout(table, width).width > width for table in _tables(summary, width)):
            summary = summary.shortened()
        tables, lines = _tables(summary, width), _wrap(summary.heading, width)
        lines += [line for table in tables for line in _lines(table, _layout(table, width))]
        lines += [""] if len(tables) > 1 and summary.notes else []
        lines += [line for note in summary.notes for line in _wrap(str(note), width)]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _wide(comparison: Comparison, width: int) -> Iterator[str]:
    for table in paper_table.tables_of(comparison, "in brackets"):
        body = [[*line[: table.texts], *map(_marked, line[table.texts :])] for line in table.body]
        whole = table._replace(body=body, headings=[*map(_marked, table.headings)])
        yield from _wrap(table.remark, width)
        for piece in whole.pieces([w + _GAP for w in _widths(whole.headings, whole)], width):
            yield from [
                "",
                *(
                    each.replace(_BLANK, " ").rstrip()
                    for each in _lines(piece, _layout(piece, width))
                ),
            ]
        yield ""
    yield from (line for note in comparison.notes for line in _wrap(str(note), width))


def _marked(cell: str) -> str:
    """Every cell ends in two places for its marks, so that the digits stay aligned."""
    if not isinstance(cell, Marked):
        return cell + 2 * _BLANK
    marks = "]" * cell.is_best + "*" * cell.is_significant
    return "[" * cell.is_best + cell + marks.ljust(2, _BLANK)


def _wrap(text: str, width: int) -> list[str]:
    # A path or a name stays whole, so that it can be copied.
    return textwrap.wrap(
        one_line(text),
        width,
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _tables(summary: TaskSummary, width: int) -> list[Table]:
    """Return the tables, cut into pieces if they are too wide."""
    main, *others = tables_of(summary)
    tables = [main] if _layout(main, width).width <= width else list(costs_apart(summary, main))
    for table in others:
        tables += table.pieces([w + _GAP for w in _widths(table.headings, table)], width)
    return tables


def _layout(table: Table, width: int) -> _Layout:
    """Return the loosest layout that fits, or else the tightest."""
    for gap, short in _LAYOUTS:
        headings = [short.get(heading, heading) for heading in table.headings]
        needed = sum(_widths(headings, table)) + gap * (len(headings) - 1)
        if needed <= width:
            break
    return _Layout(headings, gap, needed)


def _widths(headings: Sequence[str], table: Table) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(headings, *table.body, strict=True)]


def _lines(table: Table, layout: _Layout) -> list[str]:
    grid = rich.table.Table.grid(padding=(0, layout.gap, 0, 0))
    for is_text in table.is_text:
        grid.add_column(justify="left" if is_text else "right", no_wrap=True)
    for row in (layout.headings, *table.body):
        grid.add_row(*map(Text, row))  # Unlike a string, a Text has no markup.
    console = Console(width=layout.width, height=1, legacy_windows=False)
    header, *body = ("".join(s.text for s in line) for line in console.render_lines(grid))
    return [*(["", table.title] if table.title else []), header, "─" * layout.width, *body]
