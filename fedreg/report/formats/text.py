"""The results as plain text."""

import textwrap
from collections.abc import Sequence

from fedreg.printing import one_line
from fedreg.report.summary import TaskSummary
from fedreg.report.tables import Table, costs_apart, tables_of

WIDTH = 100
_GAP = "  "
_TIGHT = {
    "back end": "on",
    "ms/round": "ms/rd",
    "compile s": "comp. s",
    "up/round": "up/rd",
    "down/round": "down/rd",
    "simulated s": "sim. s",
}
_LAYOUTS: Sequence[tuple[str, dict[str, str]]] = (
    (_GAP, {}),
    (" ", {}),
    (" ", _TIGHT),
    (" ", _TIGHT | {"baseline_accuracy": "base acc."}),
    (" ", _TIGHT | {"baseline_accuracy": "base acc.", "global_accuracy": "global acc."}),
)
"""The gap between columns, and the headings that are shortened. The first that fits is used."""


def as_text(summaries: Sequence[TaskSummary], width: int = WIDTH) -> str:
    """Return the tables with their notes. No figure is cut, even if a table is then too wide."""
    blocks = []
    for summary in summaries:
        if max(map(len, _tables(summary, width))) > width:
            summary = summary.shortened()
        below = [line for note in summary.notes for line in _wrap(str(note), width)]
        blocks.append("\n".join([*_wrap(summary.heading, width), *_tables(summary, width), *below]))
    return "\n\n".join(blocks)


def _wrap(text: str, width: int) -> list[str]:
    # A path or a name stays whole, so that it can be copied.
    return textwrap.wrap(
        one_line(text),
        width,
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _tables(summary: TaskSummary, width: int) -> list[str]:
    main, *others = tables_of(summary)
    tables = [main]
    if len(_fitted(main, width)[0]) > width:
        tables = list(costs_apart(summary, main))
    for whole in others:
        with_gaps = [each + len(_GAP) for each in _widths([whole.headings, *whole.body])]
        tables += whole.pieces(with_gaps, width)
    found = []
    for table in tables:
        lines = _fitted(table, width)
        found += ["", table.title] if table.title else []
        found += [lines[0], "─" * len(lines[0]), *lines[1:]]
    return [*found, ""] if len(tables) > 1 and summary.notes else found


def _fitted(table: Table, width: int) -> list[str]:
    """Return a table's lines, as tight as the width makes them."""
    for gap, short in _LAYOUTS:
        lines = _aligned(table, [short.get(each, each) for each in table.headings], gap)
        if len(lines[0]) <= width:
            break
    return lines


def _widths(lines: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*lines, strict=True)]


def _aligned(table: Table, headings: Sequence[str], gap: str) -> list[str]:
    lines = [headings, *table.body]
    widths = _widths(lines)
    return [
        gap.join(
            cell.ljust(width) if is_text else cell.rjust(width)
            for cell, width, is_text in zip(line, widths, table.is_text, strict=True)
        )
        for line in lines
    ]
