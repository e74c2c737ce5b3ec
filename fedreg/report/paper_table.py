"""The paper's table: each method's mean in each column, the best, and which differences count."""

import collections
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from fedreg.errors import InputError, suggest
from fedreg.printing import one_line, some
from fedreg.report import saved_metrics
from fedreg.report.comparison import SPREADS, Column, Comparison
from fedreg.report.labels import personal_note
from fedreg.report.row_stats import RowStats
from fedreg.report.saved_metrics import EPSILONS, TO_TARGET
from fedreg.report.seed_groups import Estimate, estimate
from fedreg.report.tables import MISSING, Marked, Table, as_epsilon
from fedreg.report.traits import partition_of
from fedreg.results.record import option_of
from fedreg.results.scoring import ATTACK_SUCCESS

LEVEL = 0.05
MAIN = ""
"""In place of a metric's name: each column's own main one."""


@dataclass(frozen=True)
class Cell:
    """One method in one column."""

    row: RowStats
    found: Estimate
    baseline: str | None = None
    p: float | None = None
    """That of the two-sided t-test of its differences from the baseline, paired by seed."""
    holm: float | None = None
    """The same, corrected for its column's tests. None if the differences have no spread."""
    is_best: bool = False


class Scores(NamedTuple):
    """One metric in one column."""

    title: str
    metric: str
    is_share: bool
    form: str
    """How a number that is no share is formatted."""
    cells: Mapping[tuple[str, str], Cell]
    """By label and back end."""

    def text(self, value: float) -> str:
        """Return a number with as many digits as the column's others."""
        return f"{100 * value:z.2f}" if self.is_share else format(value, self.form)


def metrics_of(comparison: Comparison) -> list[str]:
    """Return the reader's, or else the main one and those that it must not be read without."""
    runs = (run for row in comparison.rows for run in row.group.finished)
    known = {name for run in runs for name in saved_metrics.names_of(run)}
    if unknown := [name for name in comparison.view.metrics if name not in known]:
        raise InputError(f"No run has saved {unknown[0]!r}. {suggest(unknown[0], known)}")
    beside = (ATTACK_SUCCESS, *EPSILONS, f"rounds{TO_TARGET}")
    return list(comparison.view.metrics) or [MAIN, *(name for name in beside if name in known)]


def scores_of(column: Column, metric: str, spread: str | None) -> Scores:
    """Return a column's cells. An epsilon is a bound, so its cell is the seeds' largest."""
    summary, rows = column.summary, column.summary.rows
    metric = metric or rows[0].scores[0]
    keys = [
        (label, row.group.first["backend"]) for label, row in zip(summary.labels, rows, strict=True)
    ]
    run = next((row.group.first for row in rows if row.group.first["scores"]), rows[0].group.first)
    if metric in EPSILONS:
        bounds = [
            Cell(row, Estimate(row.epsilon(metric), None, len(row.group.finished))) for row in rows
        ]
        return Scores(column.title, metric, False, "", dict(zip(keys, bounds, strict=True)))
    values = [saved_metrics.values_of(row, metric) for row in rows]
    tests = {
        row.place: p
        for row in rows
        if row.baseline not in (None, row.place)
        and not row.group.is_central
        and (p := paired_p(values[row.place], values[row.baseline or 0])) is not None
    }
    valid = {n: p for n, p in tests.items() if _vary(values[n], values[rows[n].baseline or 0])}
    corrected = dict(zip(valid, holm([*valid.values()]), strict=True))
    cells = [
        Cell(
            row,
            estimate(values[row.place].values(), spread or "sd"),
            None if row.baseline in (None, row.place) else summary.labels[row.baseline or 0],
            tests.get(row.place),
            corrected.get(row.place),
        )
        for row in rows
    ]
    means = [abs(cell.found.mean) for cell in cells if cell.found.mean is not None]
    scores = Scores(
        column.title, metric, saved_metrics.is_share(run, metric), _form(metric, means), {}
    )
    sign = saved_metrics.sign_of(run, metric)
    for rivals in (each for each in _rivals(cells) if sign and len(each) > 1):
        best = scores.text(sign * max(sign * mean for mean in rivals.values()))
        for place in (place for place, mean in rivals.items() if scores.text(mean) == best):
            cells[place] = replace(cells[place], is_best=True)
    return scores._replace(cells=dict(zip(keys, cells, strict=True)))


def paired_p(ours: Mapping[int, float], theirs: Mapping[int, float]) -> float | None:
    """Test two rows on the seeds that both have. Without any difference there is no test."""
    seeds = [seed for seed in ours if seed in theirs]
    if len(seeds) < 2 or all(ours[seed] == theirs[seed] for seed in seeds):
        return None
    from scipy.stats import ttest_rel  # Slow to import, and needed only with several seeds.

    with warnings.catch_warnings(action="ignore"):  # Of differences that are all nearly equal.
        return float(ttest_rel([ours[s] for s in seeds], [theirs[s] for s in seeds]).pvalue)


def _vary(ours: Mapping[int, float], theirs: Mapping[int, float]) -> bool:
    """A t-test divides by the differences' spread, so one more test row in each would do."""
    gaps = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
    return not math.isclose(min(gaps), max(gaps), rel_tol=1e-6)


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct by Holm's steps: the kth least of m counts m - k + 1 times, and none falls behind."""
    found, floor = list(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(found)), key=p_values.__getitem__)):
        found[place] = floor = max(floor, min(1.0, (len(found) - rank) * p_values[place]))
    return found


def _form(metric: str, magnitudes: Sequence[float]) -> str:
    if metric.startswith(("rounds_to", "round_ms")):
        return ",.1f"
    usual = sorted(magnitudes)[len(magnitudes) // 2] if magnitudes else 0
    return (
        ".2e"
        if 0 < usual < 0.001
        else "z.4f"
        if usual < 10
        else "z.2f"
        if usual < 1000
        else "z,.0f"
    )


def _rivals(cells: Sequence[Cell]) -> list[dict[int, float]]:
    """Return the means that compete, for each partition.

    A central run's doesn't, and nor does one from other examples than most.
    """
    means = {
        place: cell.found.mean
        for place, cell in enumerate(cells)
        if cell.found.mean is not None and not cell.row.group.is_central
    }
    marks = collections.Counter(cells[place].row.mark for place in means)
    usual, found = max(marks, key=marks.__getitem__, default=""), dict[str, dict[int, float]]()
    for place in (place for place in means if cells[place].row.mark == usual):
        partition = partition_of(cells[place].row.group.first["data"])
        found.setdefault(partition, {})[place] = means[place]
    return list(found.values())


def by_metric(comparison: Comparison) -> list[list[Scores]]:
    """Return the columns of each metric."""
    spread = comparison.view.spread
    return [
        [scores_of(c, name, spread) for c in comparison.columns] for name in metrics_of(comparison)
    ]


def methods_of(comparison: Comparison, columns: Sequence[Scores]) -> list[tuple[str, str]]:
    """Return the rows' labels and back ends, in order."""
    places = {label: place for place, label in enumerate(comparison.methods)}
    return sorted(
        {key: 0 for each in columns for key in each.cells}, key=lambda key: places[key[0]]
    )


def tables_of(comparison: Comparison, best: str = "bold") -> Iterator[Table]:
    """Yield a table for each metric, or with one column a table of them all.

    `best` says how the format shows the best.
    """
    groups = by_metric(comparison)
    if len(comparison.columns) == 1:
        groups = [[each._replace(title="") for (each,) in groups]]
    for place, columns in enumerate(groups):
        methods, is_mixed = methods_of(comparison, columns), len({c.metric for c in columns}) > 1
        texts = 1 + (
            len({backend for _, backend in methods}) > 1 and not _is_by_backend(comparison)
        )
        lines: dict[tuple[str, ...], list[str]] = {}
        for method in methods:
            cells = lines.setdefault(method[:texts], [MISSING] * len(columns))
            for n, each in enumerate(columns):
                cells[n] = _shown(each, each.cells[method]) if method in each.cells else cells[n]
        if place and not comparison.view.metrics:  # FedAvg needs no row for its epsilon.
            lines = {method: cells for method, cells in lines.items() if {*cells} != {MISSING}}
        titles = [
            f"{c.title} {_unit(c) if is_mixed or not c.title else ''}".strip() for c in columns
        ]
        yield Table(
            "",
            [*["method", "back end"][:texts], *map(one_line, titles)],
            [[*map(one_line, method), *cells] for method, cells in lines.items()],
            remark=one_line(_caption(comparison, columns, best, is_first=not place)),
            is_divisible=True,
            texts=texts,
        )


def _is_by_backend(comparison: Comparison) -> bool:
    return "backend" in comparison.columns[0].values


def _unit(scores: Scores) -> str:
    return f"{scores.metric} (%)" if scores.is_share else scores.metric


def _shown(scores: Scores, cell: Cell) -> str:
    (mean, spread, count), group = cell.found, cell.row.group
    if scores.metric in EPSILONS and (mean is not None or not group.first["privacy"]):
        return as_epsilon(mean)
    if mean is None:
        has_target = (
            scores.metric.endswith(TO_TARGET) and group.first["scoring"]["target"] is not None
        )
        is_missed = has_target and cell.row.reached < len(group.runs)
        faults = (run["status"] for run in group.runs if run["status"] != "ok")
        missed = f"miss ({len(group.runs) - cell.row.reached} of {len(group.runs)})"
        return next(faults, missed if is_missed else MISSING)
    words = [scores.text(mean), *([] if spread is None else ["±", scores.text(spread)])]
    words += [f"({count} of {group.seeds})"] * (count < group.seeds)
    words += [f"({count - len(group.ok)} diverged)"] * (len(group.ok) < count)
    is_significant = cell.holm is not None and cell.holm < LEVEL
    return Marked(" ".join([*words, cell.row.mark]).strip(), cell.is_best, is_significant)


def _caption(comparison: Comparison, columns: Sequence[Scores], best: str, is_first: bool) -> str:
    cells = [cell for each in columns for cell in each.cells.values()]
    metrics = {each.metric: each.is_share for each in columns}
    what = " and ".join(name + " in percent" * is_share for name, is_share in metrics.items())
    rules = {cell.row.group.first["scoring"]["score"] for cell in cells} - {"last"}
    what += "".join(f" (score={rule})" for rule in sorted(rules))
    pieces = [f"The {what}, {f'on {comparison.heading}' if is_first else 'in the same runs'}."]
    if any(name.endswith(TO_TARGET) for name in metrics):
        runs = [cell.row.group.first for cell in cells if cell.row.group.first["data"]]
        targets = {
            f"{target:g}" for run in runs if (target := run["scoring"]["target"]) is not None
        }
        every = sorted({option_of(run, "bench", "eval_every") or run["rounds"] for run in runs})
        pieces.append(f"The target is {some(sorted(targets))}, checked every {some(every)} rounds.")
    groups = [
        (label, cell.row.group) for each in columns for (label, _), cell in each.cells.items()
    ]
    if is_first:
        pieces += personal_note(groups)
    if metrics.keys() & EPSILONS:
        pieces.append("An epsilon is the largest of the seeds', rounded up.")
    if metrics.keys() - EPSILONS:
        counts = sorted({cell.row.group.seeds for cell in cells})
        spread = SPREADS[comparison.view.spread or "sd"]
        mean = f"A cell is the mean ± the {spread} over {' or '.join(map(str, counts))} seeds."
        pieces.append(
            mean if counts != [1] else "A cell is one seed, so there is no spread or test."
        )
    if any(cell.is_best for cell in cells):
        but = ", central runs aside," if any(cell.row.group.is_central for cell in cells) else ""
        is_split = any(len(_rivals([*each.cells.values()])) > 1 for each in columns)
        pieces.append(f"A column's best{' for each partition' * is_split}{but} is {best}.")
    if baselines := list(dict.fromkeys(c.baseline for c in cells if c.p is not None)):
        whom = (
            baselines[0] if len(baselines) == 1 else f"the most alike of {some(baselines, None, 4)}"
        )
        pieces.append(
            f"* marks a difference from {whom} at p < {LEVEL:g}, by a two-sided t-test paired by "
            "seed, with Holm's correction within each column."
        )
    if any(cell.p is not None and cell.holm is None for cell in cells):
        pieces.append("A difference that is the same in every seed can't be tested.")
    is_timed = any(name.endswith(("_ms", "_s", f"seconds{TO_TARGET}")) for name in metrics)
    if is_timed and any(cell.row.group.is_contended for cell in cells):
        pieces.append("Some runs shared their machine, and so were slower.")
    return " ".join(pieces)
