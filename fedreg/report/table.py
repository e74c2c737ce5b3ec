"""The results as text: a table for each task, since scores are compared within a task only."""

import math
import statistics
import textwrap
from collections.abc import Sequence

from fedreg.report import captions
from fedreg.report.notes import notes
from fedreg.report.rows import Row, Run, interval, rows_by_task

WIDTH = 100
MISSING = "-"
_TIGHT = {"back end": "on", "ms/round": "ms/rd", "compile s": "comp. s", "bytes/round": "bytes/rd"}


def as_text(runs: Sequence[Run], width: int = WIDTH) -> str:
    """Return the tables with their notes. No figure is cut, even if a table is then too wide."""
    blocks = []
    for task, rows in rows_by_task(runs).items():
        names, details = captions.names(rows), captions.details(rows)
        labels = [f"{name} {detail}".strip() for name, detail in zip(names, details, strict=True)]
        table, legend = _table(rows, labels, width), []
        if max(map(len, table)) > width:
            marks = {d: f"#{n}" for n, d in enumerate(dict.fromkeys(filter(None, details)), 1)}
            short = [
                f"{name} {marks.get(d, '')}".strip() for name, d in zip(names, details, strict=True)
            ]
            table, legend = _table(rows, short, width), [f"{m}: {d}" for d, m in marks.items()]
        below = [line for note in (*legend, *notes(rows, labels)) for line in _wrap(note, width)]
        blocks.append("\n".join([*_wrap(captions.heading(task, rows), width), *table, *below]))
    return "\n\n".join(blocks)


def _wrap(text: str, width: int) -> list[str]:
    # A path or a name stays whole, so that it can be copied.
    return textwrap.wrap(
        text, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def _table(rows: Sequence[Row], labels: Sequence[str], width: int) -> list[str]:
    scores = next((row.first["scores"] for row in rows if row.first["scores"]), ["score"])
    private = any(row.first["privacy"] for row in rows)
    cells = [
        {"algorithm": label, **_cells(row, scores, private)}
        for label, row in zip(labels, rows, strict=True)
    ]
    headings, body = list(cells[0]), [list(each.values()) for each in cells]
    lines = _aligned([headings, *body], "  ")
    if len(lines[0]) > width:
        lines = _aligned([[_TIGHT.get(each, each) for each in headings], *body], " ")
    return [lines[0], "─" * len(lines[0]), *lines[1:]]


def _aligned(lines: Sequence[Sequence[str]], gap: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [
        gap.join(
            cell.ljust(width) if place < 2 else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(line, widths, strict=True))
        )
        for line in lines
    ]


def _cells(row: Row, scores: Sequence[str], private: bool) -> dict[str, str]:
    traffic = [
        (run["counters"]["bytes_up"] + run["counters"]["bytes_down"]) / run["rounds"]
        for run in row.ok
    ]
    return {
        "back end": row.first["backend"],
        scores[0]: _score(row, scores[0]),
        **{name: _mean(row.values("metrics", name), "#.4g") for name in scores[1:]},
        **({"epsilon": _epsilon(row)} if private else {}),
        "ms/round": _mean(row.values("timing", "round_ms"), ",.1f"),
        "compile s": _mean(row.values("timing", "compile_s"), ".1f"),
        "bytes/round": _bytes(statistics.fmean(traffic)) if traffic else MISSING,
        "device": next((run["device"] for run in row.runs if run["device"]), MISSING),
        "ok": f"{len(row.ok)}/{len(row.runs)}",
    }


def _score(row: Row, name: str) -> str:
    if not row.ok:
        return str(row.first["status"])
    values = row.values("metrics", name)
    spec = ".4f" if all(abs(value) < 1000 for value in values) else ".3e"
    return _mean(values, spec) + (f" ±{interval(values):{spec}}" if len(values) > 1 else "")


def _epsilon(row: Row) -> str:
    """Return the seeds' largest, rounded up: it is a bound."""
    if not row.first["privacy"] or not row.ok:
        return MISSING
    spent = row.values("metrics", "epsilon")
    if len(spent) < len(row.ok):
        return "inf"
    digits = 2 if max(spent) < 100 else 0
    return f"{math.ceil(max(spent) * 10**digits) / 10**digits:,.{digits}f}"


def _mean(values: Sequence[float], format_spec: str) -> str:
    return format(statistics.fmean(values), format_spec) if values else MISSING


def _bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"
