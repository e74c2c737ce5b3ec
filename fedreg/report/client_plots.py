"""The figures of each client's score, and of its gain over the baseline."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from fedreg.printing import one_line, short
from fedreg.report import drawing, saved_metrics
from fedreg.report.client_stats import ClientStats, named_clients
from fedreg.report.comparison import Column, Comparison
from fedreg.report.drawing import Drawing, Plot, saved

NAMES = ("clients", "gains")
BySeed = Sequence[Mapping[str, float]]


def drawings_of(comparison: Comparison, in_percent: bool) -> Iterator[Drawing]:
    """Yield them by name if the clients are few, and otherwise as distributions."""
    kinds: dict[str, tuple[str, Callable[[ClientStats], BySeed]]] = {
        "clients": ("each client's last score", lambda stats: stats.scores),
        "gains": ("who gained and who lost, in the last score", lambda stats: stats.gains),
    }
    for name, (caption, values) in kinds.items():
        columns = [c for c in comparison.columns if any(any(values(s)) for s in c.summary.clients)]
        if not columns:
            continue
        is_named = all(s.is_named for c in columns for s in c.summary.clients if s.seeds)
        plot, keys, height = Plot(comparison, columns, shares=not is_named), dict[str, Any](), 0.0
        for axes, column in plot.panels:
            rows, clients = dict[str, BySeed](), column.summary.clients
            for label, row in plot.rows_of(column):
                # Another back end's would only cover the first's.
                if any(seeds := values(clients[row.place])):
                    rows.setdefault(label, seeds)
            quantity = _gain(column) if name == "gains" else column.summary.rows[0].scores[0]
            if is_named:
                ids = list(named_clients(clients))
                keys |= _by_name(plot, axes, rows, ids, quantity)
                height = max(height, 2.0, 0.7 + len(ids) * max(0.22, 0.09 * len(rows)))
            else:
                keys |= _distribution(plot, axes, rows)
                first = column.summary.rows[0]
                is_share = saved_metrics.is_share(first.group.first, first.scores[0])
                drawing.finish(axes, quantity, in_percent and is_share)
            if name == "gains":
                (axes.axvline if is_named else axes.axhline)(0, color="0.5", lw=0.8, zorder=1)
        yield saved(name, caption, plot.with_legend(keys, height))


def _gain(column: Column) -> str:
    summary = column.summary
    baselines = {
        summary.labels[row.baseline]
        for row, stats in zip(summary.rows, summary.clients, strict=True)
        if stats.gains and row.baseline is not None
    }
    against = short(baselines.pop(), 20) if len(baselines) == 1 else "the baseline"
    return f"difference from {against}"


def _by_name(
    plot: Plot, axes: Any, rows: Mapping[str, BySeed], ids: Sequence[str], name: str
) -> dict[str, Any]:
    """Draw each client's mean, on a line from its lowest seed to its highest."""
    keys = {}
    for place, (label, seeds) in enumerate(rows.items()):
        look, shift = plot.look_of(label), 0.7 * ((place + 0.5) / len(rows) - 0.5)
        found = {n + shift: [s[id] for s in seeds if id in s] for n, id in enumerate(ids)}
        heights, values = zip(*(each for each in found.items() if each[1]), strict=True)
        axes.hlines(heights, list(map(min, values)), list(map(max, values)), look["color"], lw=1)
        (keys[label],) = axes.plot(list(map(np.mean, values)), heights, ls="", **look)
    for place in range(0, len(ids), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="0.96", lw=0, zorder=0)
    axes.set_yticks(range(len(ids)), [short(each, 20) for each in ids])
    axes.set(xlabel=one_line(name), ylim=(len(ids) - 0.5, -0.5))
    axes.locator_params("x", nbins=4)
    return keys


def _distribution(plot: Plot, axes: Any, rows: Mapping[str, BySeed]) -> dict[str, Any]:
    """Draw all the seeds' clients, in the order of their values."""
    keys = {}
    for label, seeds in rows.items():
        values = np.sort([value for seed in seeds for value in seed.values()])
        shares, look = (np.arange(len(values)) + 0.5) / len(values), plot.look_of(label)
        (keys[label],) = axes.plot(shares, values, lw=1.3, markevery=1 + len(values) // 8, **look)
    axes.set(xlabel="clients, from lowest to highest", xlim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return keys
