"""A metric against what a run had spent: its rounds, seconds or bytes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import NDArray

from fedreg.report import drawing, saved_metrics
from fedreg.report.comparison import Comparison
from fedreg.report.drawing import CENTRAL, DASHES, Plot
from fedreg.report.row_stats import RowStats
from fedreg.report.scored_examples import DAGGER
from fedreg.results.record import RunRecord
from fedreg.results.scoring import costs


class Axis(NamedTuple):
    """A cost that a curve is drawn against."""

    name: str
    caption: str
    label: str


class _Curve(NamedTuple):
    by_seed: NDArray[Any]
    """For each seed and evaluation, the cost and the value."""
    look: Mapping[str, Any]
    dashes: str
    place: int


AXES = {
    "rounds": Axis("rounds", "rounds", "round"),
    "seconds": Axis("seconds", "seconds", "seconds, without compiling"),
    "simulated_s": Axis("simulated", "simulated time", "simulated seconds"),
    "bytes": Axis("bytes", "bytes", "bytes up and down"),
    "bytes_up": Axis("uploads", "uploads", "bytes uploaded"),
    "bytes_down": Axis("downloads", "downloads", "bytes downloaded"),
}
WIDE = 20
"""Costs whose rows end so many times apart get a logarithmic axis."""


def curves_of(comparison: Comparison, metric: str, cost: str, in_percent: bool) -> Figure | None:
    """Draw a panel for each column that has such curves. No `metric` stands for the main one."""
    columns = [
        column
        for column in comparison.columns
        if any(
            len(_points(run, metric or row.scores[0], cost))
            for row in column.summary.rows
            for run in row.group.runs
        )
    ]
    if not columns:
        return None
    plot, methods, others = Plot(comparison, columns), dict[str, Any](), dict[str, Any]()
    faults = []
    for axes, column in plot.panels:
        name, rows = metric or column.summary.rows[0].scores[0], plot.rows_of(column)
        rows = [(label, row) for label, row in rows if cost != "simulated_s" or row.simulated_s.n]
        curves = []
        for label, row in rows:
            group = row.group
            look = CENTRAL if plot.is_reference(column, row) else {**plot.look_of(label), "lw": 1.2}
            if saved_metrics.values_of(row, name):
                dashes = plot.of_backend(DASHES, group.first["backend"])
                seeds = [_points(run, name, cost) for run in group.finished]
                if look is CENTRAL and cost not in ("rounds", "seconds"):  # It sends nothing.
                    axes.axhline(np.mean([each[-1:, 1] for each in seeds]), **look)
                else:
                    by_seed = np.stack([each[: min(map(len, seeds))] for each in seeds])
                    curves.append(_Curve(by_seed, look, dashes, row.place))
            else:
                faults += [(axes, _points(run, name, cost), look["color"]) for run in group.runs]
            marks = "*" * (cost == "seconds" and group.is_contended) + f" {DAGGER}" * bool(row.mark)
            marks += f" ({len(group.ok)}/{group.seeds} ok)" * (len(group.ok) < group.seeds)
            if marks or label not in methods:
                methods[label] = label + marks, Line2D([], [], **look)
        is_log = _end_far_apart([each for each in curves if each.look is not CENTRAL])
        for curve in curves:
            _draw(axes, curve, from_zero=not is_log or cost == "rounds")
        others |= _remarks(axes, [row for _, row in rows], name, cost)
        axes.set_xlabel(AXES[cost].label)
        _scale_costs(axes, cost, is_log)
    for axes, column in plot.panels:
        run, name = column.summary.rows[0].group.first, metric or column.summary.rows[0].scores[0]
        sign = saved_metrics.sign_of(run, name)
        drawing.finish(axes, name, in_percent and saved_metrics.is_share(run, name))
        _scale_values(axes, sign)
        own = [(points, colour) for at, points, colour in faults if at is axes and len(points)]
        others |= _faults(axes, own, may_blow_up=sign <= 0)
    return plot.with_legend(dict(methods.values()) | plot.backend_keys() | others)


def _points(run: RunRecord, metric: str, cost: str) -> NDArray[Any]:
    rows = [row for row in (run["initial"], *run["history"]) if row and row.get(metric) is not None]
    spent = ((costs(row).get(cost), row[metric]) for row in rows)
    return np.array([each for each in spent if each[0] is not None], float).reshape(-1, 2)


def _end_far_apart(curves: Sequence[_Curve]) -> bool:
    ends = [end for each in curves for end in each.by_seed[:, -1:, 0].mean(axis=0) if end > 0]
    return bool(ends) and WIDE * min(ends) <= max(ends)


def _draw(axes: Any, curve: _Curve, from_zero: bool) -> None:
    """Draw the seeds' mean in a band from the lowest to the highest."""
    by_seed, look, dashes, place = curve
    x, y = (by_seed if from_zero else by_seed[:, by_seed[0, :, 0] > 0]).T
    spent, mean = x.mean(axis=1), y.mean(axis=1)
    if look is CENTRAL:
        axes.plot(spent, mean, zorder=3, **look)
        return
    axes.fill_between(spent, y.min(axis=1), y.max(axis=1), color=look["color"], alpha=0.15, lw=0)
    every = 1 + len(x) // 4  # Lines that coincide are told apart by markers in other places.
    axes.plot(spent, mean, ls=dashes, markevery=(place % every, every), **look)
    if len(x) == 1:  # A band needs two evaluations.
        axes.vlines(x.mean(), y.min(), y.max(), color=look["color"], alpha=0.3, lw=6)


def _remarks(axes: Any, rows: Sequence[RowStats], metric: str, cost: str) -> dict[str, Any]:
    """Draw any target. Return the legend's keys for it, and for the rows' marks."""
    keys, blank = {}, Line2D([], [], lw=0)
    for target in {r.group.first["scoring"]["target"] for r in rows if r.scores[0] == metric} - {
        None
    }:
        keys["target"] = axes.axhline(target, color="0.5", lw=0.8, ls=":")
    if cost == "seconds" and any(row.group.is_contended for row in rows):
        keys["* shared its machine"] = blank
    if any(row.mark for row in rows):
        keys[f"{DAGGER} scored on different examples"] = blank
    return keys


def _scale_values(axes: Any, sign: int) -> None:
    low, high = axes.dataLim.intervaly
    if sign < 0 < low and high > 30 * low:
        axes.set_yscale("log")
    if axes.get_yscale() == "log":
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")


def _scale_costs(axes: Any, cost: str, is_log: bool) -> None:
    if is_log and cost == "rounds":  # This scale has a place for round 0.
        axes.set_xscale("symlog", linthresh=10 ** int(np.log10(axes.dataLim.minposx)), linscale=0.5)
        axes.set_xlim(0, None)
    elif is_log:
        axes.set_xscale("log", nonpositive="mask")
    if is_log:
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.xaxis.set_minor_formatter("")
    else:
        axes.set_xlim(0, None)
        is_whole = cost not in ("seconds", "simulated_s")
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=is_whole, steps=[1, 2, 5, 10]))
    if cost.startswith("bytes"):
        axes.xaxis.set_major_formatter(EngFormatter("B"))


def _faults(axes: Any, faults: list[tuple[NDArray[Any], str]], may_blow_up: bool) -> dict[str, Any]:
    """Draw the seeds that went wrong. One that blew up doesn't get to set the scale."""
    limits = axes.get_ylim() if axes.lines else None
    style: dict[str, Any] = {"lw": 0.6, "marker": "x", "markersize": 5}
    for points, colour in faults:
        axes.plot(*points.T, color=colour, markevery=[len(points) - 1], **style)
    if limits and faults and may_blow_up:
        axes.set_ylim(limits)
    low, high = axes.get_ylim()
    is_seen = any(((low <= points[:, 1]) & (points[:, 1] <= high)).any() for points, _ in faults)
    return {"a seed that went wrong": Line2D([], [], color="0.3", **style)} if is_seen else {}
