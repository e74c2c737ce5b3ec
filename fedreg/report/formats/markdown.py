"""The results as Markdown."""

import re
from collections.abc import Iterable, Sequence

from fedreg.printing import one_line
from fedreg.report.summary import TaskSummary
from fedreg.report.tables import tables_of


def as_markdown(summaries: Sequence[TaskSummary]) -> str:
    """Return each task's heading, tables and notes."""
    blocks = []
    for summary in summaries:
        blocks.append(f"### {_escaped(summary.heading)}")
        for table in tables_of(summary, with_trials=True):
            rule = "|" + "".join(":--|" if each else "--:|" for each in table.is_text)
            blocks += [f"**{_escaped(table.title)}**"] if table.title else []
            blocks.append("\n".join([_line(table.headings), rule, *map(_line, table.body)]))
        if summary.notes:
            blocks.append("\n".join(f"- {_escaped(str(note))}" for note in summary.notes))
    return "\n\n".join(blocks)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(text: str) -> str:
    # An underscore between letters marks nothing, and is common in names.
    special = r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+](?= )"
    return re.sub(special, r"\\\g<0>", one_line(text))
