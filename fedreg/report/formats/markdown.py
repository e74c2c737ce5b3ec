"""The results as Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence

from fedreg.notes import Note
from fedreg.printing import one_line
from fedreg.report import paper_table
from fedreg.report.comparison import Report
from fedreg.report.tables import Marked, Table, tables_of


def as_markdown(report: Report) -> str:
    """Return the paper's tables, or each task's heading and tables, and then the notes."""
    if report.is_wide:
        (comparison,) = report.comparisons
        return "\n\n".join(_blocks(paper_table.tables_of(comparison), comparison.notes))
    blocks = []
    for summary in report.summaries:
        blocks.append(f"### {_escaped(summary.heading)}")
        blocks += _blocks(tables_of(summary, with_trials=True), summary.notes)
    return "\n\n".join(blocks)


def _blocks(tables: Iterable[Table], notes: Sequence[Note]) -> Iterator[str]:
    for table in tables:
        rule = "|" + "".join(":--|" if each else "--:|" for each in table.is_text)
        yield from [f"**{_escaped(table.title)}**"] if table.title else []
        yield from [_escaped(table.remark)] if table.remark else []
        yield "\n".join([_line(table.headings), rule, *map(_line, table.body)])
    if notes:
        yield "\n".join(f"- {_escaped(str(note))}" for note in notes)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_cell, cells))} |"


def _cell(cell: str) -> str:
    if not isinstance(cell, Marked):
        return _escaped(cell)
    bold = "**" * cell.is_best
    return bold + _escaped(cell) + r"\*" * cell.is_significant + bold


def _escaped(text: str) -> str:
    # An underscore between letters marks nothing, and is common in names.
    special = r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+](?= )"
    return re.sub(special, r"\\\g<0>", one_line(text))
