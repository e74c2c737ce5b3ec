"""A task's tables as cells of text, which every format but CSV lays out."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self, TypeAlias

from fedreg.printing import one_line, short, some
from fedreg.report.client_stats import MOST_NAMED, named_clients
from fedreg.report.row_stats import RowStats
from fedreg.report.seed_groups import Estimate
from fedreg.report.summary import TaskSummary
from fedreg.results.record import written
from fedreg.results.scoring import YARDSTICKS

MISSING = "-"
LONGEST_CLIENT = 20
"""In characters: a client's name in a heading."""
TEXT_COLUMNS = (
    "algorithm",
    "back end",
    "baseline",
    "chosen",
    "setting",
    "against",
    "clients",
    "whose back end",
)
COST_COLUMNS = (
    "ms/round",
    "compile s",
    "up/round",
    "down/round",
    "down once",
    "simulated s",
    "device",
)
DRIFT = (
    "In a model with ReLU a tiny rounding error grows from round to round. A large difference is "
    "no fault there, so compare the scores."
)
Cells: TypeAlias = dict[str, str | int]
"""By heading. A number stands for the label of the row in that place."""


class Marked(str):
    """A cell that may be its column's best, or differ significantly from its baseline."""

    is_best: bool
    is_significant: bool

    def __new__(cls, text: str, is_best: bool = False, is_significant: bool = False) -> Self:
        cell = super().__new__(cls, text)
        cell.is_best, cell.is_significant = is_best, is_significant
        return cell


class Table(NamedTuple):
    """Text in columns. The first table of a task has no title."""

    title: str
    headings: list[str]
    body: list[list[str]]
    remark: str = ""
    is_divisible: bool = False
    """Whether each column of numbers can be read without the others."""
    texts: int = 0
    """How many of its first columns are text, if its headings are the user's and so don't tell."""

    @property
    def is_text(self) -> list[bool]:
        """For each column, whether it is aligned left."""
        if self.texts:
            return [place < self.texts for place in range(len(self.headings))]
        return [heading in TEXT_COLUMNS for heading in self.headings]

    def narrowed(self, places: Sequence[int]) -> "Table":
        """Return the table with only these columns."""
        headings, *body = ([line[n] for n in places] for line in (self.headings, *self.body))
        return self._replace(headings=headings, body=body)

    def pieces(self, widths: Sequence[float], line: float) -> Iterator["Table"]:
        """Cut a divisible table into some that fit a line, each with all the columns of text."""
        if not self.is_divisible:
            yield self
            return
        texts = [n for n, is_text in enumerate(self.is_text) if is_text]
        # A format wraps or shortens a longer text.
        room = line - sum(min(widths[n], 0.3 * line) for n in texts)
        numbers: list[int] = []
        for place in (n for n in range(len(widths)) if n not in texts):
            if numbers and sum(widths[n] for n in (*numbers, place)) > room:
                yield self.narrowed(texts + numbers)
                numbers = []
            numbers.append(place)
        yield self.narrowed(texts + numbers)


def tables_of(summary: TaskSummary, with_trials: bool = False) -> list[Table]:
    """Return the tables that have anything to say."""
    metric = summary.rows[0].scores[0]
    tables = [
        _table(summary, "", _main),
        _table(summary, f"Paired difference in {summary.score_name}", _paired),
        _table(summary, f"By client: {summary.score_name}", _by_client),
        *_named_clients(summary),
        _epsilons(summary),
        _table(summary, "Clients that share a model", _clusters),
        _table(summary, f"Clients against the baseline, by their last {metric}", _changes),
        _table(summary, "To reach the target", _to_target),
        _table(summary, "Tuning, on validation data", _chosen),
    ]
    if with_trials:
        tables.append(_table(summary, "Every trial", _trials))
    return [table for table in tables if table.body]


def costs_apart(summary: TaskSummary, main: Table) -> tuple[Table, Table]:
    """Cut a task's first table, where it is too wide, into its scores and its costs."""
    costs = [n for n, heading in enumerate(main.headings) if heading in COST_COLUMNS]
    scores = [n for n in range(len(main.headings)) if n not in costs]
    is_contended = any(row.group.is_contended for row in summary.rows)
    title = "Cost (* shared its machine)" if is_contended else "Cost"
    return main.narrowed(scores), main.narrowed([0, 1, *costs, scores[-1]])._replace(title=title)


def agreement_table(summary: TaskSummary) -> Table:
    """Return how far apart the back ends' weights are, for any model."""
    drifts = any(row.agreement and not row.group.first["smooth"] for row in summary.rows)
    table = _table(summary, "Weights across back ends", _agreement)
    return table._replace(remark=DRIFT if drifts else "")


def _table(
    summary: TaskSummary, title: str, cells_of: Callable[[TaskSummary, RowStats], Iterator[Cells]]
) -> Table:
    labels = summary.marked_labels
    lines: list[Cells] = [
        {"algorithm": place, "back end": row.group.first["backend"], **cells}
        for place, row in enumerate(summary.rows)
        for cells in cells_of(summary, row)
    ]
    body = [
        [labels[cell] if isinstance(cell, int) else one_line(cell) for cell in line.values()]
        for line in lines
    ]
    return Table(one_line(title), [*map(one_line, lines[0])] if lines else [], body)


def _main(summary: TaskSummary, row: RowStats) -> Iterator[Cells]:
    group, mark, clock = row.group, _mark(row), row.simulated_s._replace(interval=None)
    beside = {name: _beside(name, group.metric(name).mean) for name in summary.metrics[1:]}
    # A row without a mean says why.
    status = next((run["status"] for run in group.runs if run["status"] != "ok"), MISSING)
    yield {
        summary.score_name: _score(row.score) if row.score.n else status,
        **beside,
        **{name: as_epsilon(row.epsilon(name)) for name in summary.epsilons},
        **({"updates": _number(row.updates, ",.0f")} if summary.has_unequal_updates else {}),
        "ms/round": _number(group.timing("round_ms").mean, ",.1f") + mark,
        "compile s": _number(group.timing("compile_s").mean, ".1f") + mark,
        "up/round": _size(row.a_round("bytes_up")),
        "down/round": _size(row.a_round("bytes_down")),
        **({"down once": _size(row.frozen_bytes)} if summary.has_frozen else {}),
        **({"simulated s": _duration(clock)} if summary.has_clock else {}),
        "device": row.device or MISSING,
        "ok": f"{len(group.ok)}/{group.seeds}",
    }


def _paired(summary: TaskSummary, row: RowStats) -> Iterator[Cells]:
    is_wanted = row.group.seeds > 1 or row.group.first["scoring"]["baseline"]
    if is_wanted and row.baseline is not None and summary.rows[row.baseline] is not row:
        yield {
            "baseline": row.baseline,
            "difference": _score(row.difference, "+"),
            "pairs": f"{row.difference.n}/{row.group.seeds}",
        }


def _agreement(summary: TaskSummary, row: RowStats) -> Iterator[Cells]:
    if found := row.agreement:
        yield {
            "against": found.other,
            "whose back end": summary.rows[found.other].group.first["backend"],
            "largest difference": f"{found.difference:.1e}",
            "pairs": f"{found.pairs}/{row.group.seeds}",
        }


def _size(count: float | None) -> str:
    """Return a number of bytes with its unit."""
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count is not None and count >= factor:
            return f"{count / factor:.1f} {unit}"
    return MISSING if count is None else f"{count:.0f} B"


def _duration(seconds: Estimate) -> str:
    mean = seconds.mean or 0
    return _spread(seconds, ",.0f" if mean >= 100 else ".2f" if mean >= 1 else ".3g")


def _by_client(summary: TaskSummary, row: RowStats) -> Iterator[Cells]:
    if row.by_client.n:
        yield {
            "mean": _score(row.by_client),
            "worst tenth": _score(row.worst_tenth),
            "deviation": _score(row.client_sd),
            "ok": f"{row.by_client.n}/{row.group.seeds}",
        }


def _named_clients(summary: TaskSummary) -> Iterator[Table]:
    """Yield a column for each of a few clients: their scores, and then their gains."""
    metric, sizes = summary.rows[0].scores[0], named_clients(summary.clients)
    counts = {id: " or ".join(f"{size:,}" for size in sorted(sizes[id])) for id in sizes}
    headings = {id: f"{short(id, LONGEST_CLIENT)} ({count})" for id, count in counts.items()}
    means = [each.means for each in summary.clients]
    yield _of_clients(summary, f"Each client's last {metric} (test rows)", headings, means, _single)
    gains, signed = [each.mean_gains for each in summary.clients], partial(_single, sign="+")
    yield _of_clients(
        summary, "Each client against the baseline (test rows)", headings, gains, signed
    )


def _epsilons(summary: TaskSummary) -> Table:
    spent = [each.epsilons for each in summary.clients]
    headings = {id: short(id, LONGEST_CLIENT) for id in sorted(set().union(*spent))}
    return _of_clients(summary, "Each client's epsilon", headings, spent, as_epsilon)


def _of_clients(
    summary: TaskSummary,
    title: str,
    headings: Mapping[str, str],
    figures: Sequence[Mapping[str, float]],
    cell: Callable[[float | None], str],
) -> Table:
    """Return a column for each client in `headings`, and a line for each row with `figures`."""
    body = [
        [label, one_line(row.group.first["backend"]), *(cell(own.get(id)) for id in headings)]
        for label, row, own in zip(summary.marked_labels, summary.rows, figures, strict=True)
        if own.keys() & headings.keys()
    ]
    names = ["algorithm", "back end", *headings.values()]
    return Table(one_line(title), names, body, is_divisible=True)


def _clusters(summary: TaskSummary, row: RowStats) -> Iterator[Cells]:
    for seed, models in summary.clients[row.place].clusters.items():
        for model, ids in sorted(models.items()):
            names = some([short(id, LONGEST_CLIENT) for id in ids], None, MOST_NAMED)
            yield {"seed": str(seed), "model": str(model), "clients": names}


def _changes(summary: TaskSummary, row: RowStats) -> Iterator[Cells]:
    stats = summary.clients[row.place]
    if (changes := stats.changes) and row.baseline is not None and not stats.is_named:
        counts = {"gained": changes.gained, "same": changes.same, "lost": changes.lost}
        yield {
            "baseline": row.baseline,
            **{name: f"{count:,.1f}".removesuffix(".0") for name, count in counts.items()},
            "worst change": _single(changes.worst, "+"),
        }


def _to_target(summary: TaskSummary, row: RowStats) -> Iterator[Cells]:
    if (target := row.group.first["scoring"]["target"]) is None or not row.group.first["data"]:
        return
    clock = ["simulated s"] if summary.has_clock else []
    cells: Cells = dict.fromkeys(("rounds", "seconds", *clock, "up", "down"), "miss")
    if costs := row.to_target:
        cells["rounds"] = _spread(costs["rounds"], ",.0f")
        cells["seconds"] = _spread(costs["seconds"], ",.2f") + _mark(row)
        cells |= dict.fromkeys(clock, _duration(costs["simulated_s"]))
        cells["up"], cells["down"] = (_size(costs[n].mean) for n in ("bytes_up", "bytes_down"))
    yield {"target": f"{target:g}", **cells, "reached": f"{row.reached}/{row.group.seeds}"}


def _chosen(summary: TaskSummary, row: RowStats) -> Iterator[Cells]:
    if tuning := row.group.first["tuning"]:
        score = next(
            (t["score"] for t in tuning["trials"] if t["setting"] == tuning["chosen"]), None
        )
        yield {
            "chosen": " ".join(written(tuning["chosen"] or {})) or MISSING,
            "validation": _single(score),
            "trials": str(len(tuning["trials"])),
        }


def _trials(summary: TaskSummary, row: RowStats) -> Iterator[Cells]:
    tuning = row.group.first["tuning"]
    if not tuning or tuning["backend"] != row.group.first["backend"]:
        return
    for trial in tuning["trials"]:
        yield {
            "setting": " ".join(written(trial["setting"])),
            "validation": _single(trial["score"]),
            "ok": f"{trial['ok']}/{row.group.seeds}",
        }


def _score(found: Estimate, sign: str = "") -> str:
    magnitude = abs(found.mean or 0)
    is_plain = magnitude < 1000 and (magnitude >= 0.001 or not magnitude or bool(sign))
    return _spread(found, ".4f" if is_plain else ".3e", sign)


def _single(score: float | None, sign: str = "") -> str:
    return _score(Estimate(score, None, 1), sign)


def _beside(name: str, mean: float | None) -> str:
    """Return a metric other than the main one. One to compare it with has the same digits."""
    if name.startswith("global_") or name in (each.metric for each in YARDSTICKS):
        return _single(mean)
    return _number(mean, "#.4g")


def _spread(found: Estimate, spec: str, sign: str = "") -> str:
    interval = "" if found.interval is None else f" ±{found.interval:{spec}}"
    return _number(found.mean, f"{sign}z{spec}") + interval


def as_epsilon(spent: float | None) -> str:
    """Return an epsilon as a cell."""
    if spent is None or math.isinf(spent):
        return _number(spent, "f")
    digits = 2 if spent < 100 else 0
    return f"{math.ceil(spent * 10**digits) / 10**digits:,.{digits}f}"  # Up, as it is a bound.


def _number(value: float | None, spec: str) -> str:
    return MISSING if value is None else format(value, spec)


def _mark(row: RowStats) -> str:
    return "*" if row.group.is_contended else ""
