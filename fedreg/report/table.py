"""The results table for a terminal. Every cell is `Text`, so that no name is read as markup."""

import io
import statistics
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from fedreg.report.rows import Row, Run, interval, rows_by_task

WIDTH = 100
MISSING = "-"


def render(runs: Sequence[Run]) -> RenderableType:
    """Return a table for each task, with what the reader should know about its rows."""
    pieces: list[RenderableType] = []
    for task, rows in rows_by_task(runs).items():
        pieces += [Text(_heading(task, rows), style="bold"), _table(rows)]
        pieces += [Text(note) for note in dict.fromkeys(_notes(rows))]
        pieces.append(Text())
    return Group(*pieces[:-1])


def as_text(runs: Sequence[Run]) -> str:
    """Return `render` as plain text."""
    text = io.StringIO()
    Console(file=text, width=WIDTH, color_system=None, force_jupyter=False).print(render(runs))
    return text.getvalue().rstrip()


def _heading(task: str, rows: Sequence[Row]) -> str:
    """Name the task, and the facts that are the same in all its rows."""
    facts: list[list[str]] = []
    for run in (row.first for row in rows if row.first["data"]):
        data, options = run["data"], run["options"]
        split = {"own": "the data's own", "iid": "IID"}.get(data["partition"])
        split = split or f"Dirichlet {data['alpha']:g}"
        facts.append(
            [
                f"{data['clients']:,} clients ({split})",
                f"{options['clients_per_round']} a round",
                f"{options['rounds']:,} round{'s' if options['rounds'] > 1 else ''}",
                options["model"],
                f"{data['test_examples']:,} test rows",
            ]
        )
    common = [each[0] for each in zip(*facts, strict=True) if len(set(each)) == 1]
    return f"{task}: {', '.join(common)}" if common else task


def _table(rows: Sequence[Row]) -> Table:
    score = rows[0].first["score"]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column("algorithm", overflow="fold")
    table.add_column("back end", overflow="fold")
    for heading in (score, "loss", "ms/round", "compile s", "bytes/round", "device", "ok"):
        table.add_column(Text(heading), justify="right", no_wrap=True)
    for row in rows:
        traffic = [
            (run["counters"]["bytes_up"] + run["counters"]["bytes_down"]) / run["rounds"]
            for run in row.ok
        ]
        cells = (
            row.label,
            row.first["backend"],
            _score(row, score),
            _mean(row.values("metrics", "loss"), "#.4g"),
            _mean(row.values("timing", "round_ms"), ",.1f"),
            _mean(row.values("timing", "compile_s"), ".1f"),
            _bytes(statistics.fmean(traffic)) if traffic else MISSING,
            next((run["device"] for run in row.runs if run["device"]), MISSING),
            f"{len(row.ok)}/{len(row.runs)}",
        )
        table.add_row(*map(Text, cells), style=None if len(row.ok) == len(row.runs) else "red")
    return table


def _score(row: Row, name: str) -> str:
    if not row.ok:
        return str(row.first["status"])
    values = row.values("metrics", name)
    spread = f" ±{interval(values):.4f}" if len(values) > 1 else ""
    return _mean(values, ".4f") + spread


def _mean(values: Sequence[float], format_spec: str) -> str:
    return format(statistics.fmean(values), format_spec) if values else MISSING


def _bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"


def _notes(rows: Sequence[Row]) -> Iterator[str]:
    if any(len(row.ok) > 1 for row in rows):
        yield "Means over the seeds that are ok; ± is the 95% interval."
    for row in rows:
        for run in row.runs:
            yield from run["data"].get("notes", ())
    for row in rows:
        for run in row.runs:
            where = f"{row.label} on {run['backend']}"
            if run["status"] == "skipped":
                yield f"{where} was skipped. {run['error']}"
            elif run["status"] != "ok":
                yield f"{where}, seed {run['seed']}, {run['status']}: {run['error']}"
            else:
                yield from _warnings(f"Warning: {where}, seed {run['seed']},", run)


def _warnings(where: str, run: Run) -> Iterator[str]:
    counters = run["counters"]
    if count := counters["num_dropped_updates"]:
        yield f"{where} dropped {count:,} updates that were not finite."
    if count := counters["num_rejected_rounds"]:
        yield f"{where} undid {count:,} rounds whose result was not finite."
    if count := counters["num_empty_rounds"]:
        yield f"{where} had {count:,} rounds without a usable update."
