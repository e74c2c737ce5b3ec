"""The figures of a task's clients: each one's score, and its gain over the baseline."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fedreg.printing import one_line, short
from fedreg.report.client_stats import ClientStats, named_clients
from fedreg.report.drawing import HEIGHT, Drawing, add_legend, labels_and_backends, look_of, saved
from fedreg.report.summary import TaskSummary

NAMES = ("clients", "gains")
BySeed = Sequence[Mapping[str, float]]


def drawings_of(summary: TaskSummary) -> Iterator[Drawing]:
    """Yield them by name if the clients are few, and otherwise as distributions."""
    metric, labels = one_line(summary.rows[0].scores[0]), summary.marked_labels
    baselines = {
        labels[row.baseline]
        for row, stats in zip(summary.rows, summary.clients, strict=True)
        if stats.gains and row.baseline is not None
    }
    against = short(baselines.pop(), 30) if len(baselines) == 1 else "the baseline"
    is_named = all(each.is_named for each in summary.clients if each.seeds)
    draw = _by_name if is_named else _distribution
    if scores := _first_rows(summary, lambda stats: stats.scores):
        yield saved("clients", f"each client's last {metric}", draw(summary, scores, metric, False))
    if gains := _first_rows(summary, lambda stats: stats.gains):
        figure = draw(summary, gains, f"{metric} minus that of {against}", True)
        yield saved("gains", "who gained and who lost", figure)


def _first_rows(summary: TaskSummary, values: Callable[[ClientStats], BySeed]) -> dict[str, BySeed]:
    """Return each label's values on its first back end, since another's would only cover them."""
    found: dict[str, BySeed] = {}
    for label, stats in zip(summary.marked_labels, summary.clients, strict=True):
        if any(seeds := values(stats)):
            found.setdefault(label, seeds)
    return found


def _by_name(summary: TaskSummary, rows: Mapping[str, BySeed], name: str, has_zero: bool) -> Figure:
    """Draw each client's mean, on a line from its lowest seed to its highest."""
    (labels, _), ids = labels_and_backends(summary), list(named_clients(summary.clients))
    figure, keys = Figure(layout="constrained"), []
    axes = figure.subplots()
    for place, (label, seeds) in enumerate(rows.items()):
        look, shift = look_of(label, labels), 0.7 * ((place + 0.5) / len(rows) - 0.5)
        found = {n + shift: [s[id] for s in seeds if id in s] for n, id in enumerate(ids)}
        heights, values = zip(*(each for each in found.items() if each[1]), strict=True)
        axes.hlines(heights, list(map(min, values)), list(map(max, values)), look["color"], lw=1)
        keys.append((label, axes.plot(list(map(np.mean, values)), heights, ls="", **look)[0]))
    for place in range(0, len(ids), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="0.96", lw=0, zorder=0)
    if has_zero:
        axes.axvline(0, color="0.5", lw=0.8, zorder=1)
    axes.set_yticks(range(len(ids)), [short(each, 20) for each in ids])
    axes.set(xlabel=name, ylim=(len(ids) - 0.5, -0.5))
    axes.locator_params("x", nbins=4)
    add_legend(figure, keys, max(2.0, 0.7 + len(ids) * max(0.22, 0.09 * len(rows))))
    return figure


def _distribution(
    summary: TaskSummary, rows: Mapping[str, BySeed], name: str, has_zero: bool
) -> Figure:
    """Draw all the seeds' clients, in the order of their values."""
    (labels, _), figure, keys = labels_and_backends(summary), Figure(layout="constrained"), []
    axes = figure.subplots()
    for label, seeds in rows.items():
        values = np.sort([value for seed in seeds for value in seed.values()])
        shares, look = (np.arange(len(values)) + 0.5) / len(values), look_of(label, labels)
        (line,) = axes.plot(shares, values, lw=1.3, markevery=1 + len(values) // 8, **look)
        keys.append((label, line))
    if has_zero:
        axes.axhline(0, color="0.5", lw=0.8, zorder=1)
    axes.set(xlabel="clients, from the lowest value to the highest", ylabel=name, xlim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    add_legend(figure, keys, HEIGHT)
    return figure
