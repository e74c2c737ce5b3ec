"""A task's figures: the curves of its score and loss, its clients' scores, and the speed."""

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from fedreg.printing import one_line, short
from fedreg.report import drawing, partition_plot
from fedreg.report.client_stats import ClientStats, named_clients
from fedreg.report.drawing import COLOURS, DASHES, HATCHES, LINE, Drawing, Plot, saved
from fedreg.report.seed_groups import DAGGER
from fedreg.report.summary import TaskSummary
from fedreg.results.record import RunRecord
from fedreg.results.scoring import costs

CLIENT_NAMES = ("clients", "gains")
BySeed = Sequence[Mapping[str, float]]


def _client_drawings(summary: TaskSummary) -> Iterator[Drawing]:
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
    plot, ids = Plot(summary), list(named_clients(summary.clients))
    axes, keys = plot.axes, []
    for place, (label, seeds) in enumerate(rows.items()):
        look, shift = plot.look_of(label), 0.7 * ((place + 0.5) / len(rows) - 0.5)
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
    return plot.with_legend(keys, max(2.0, 0.7 + len(ids) * max(0.22, 0.09 * len(rows))))


def _distribution(
    summary: TaskSummary, rows: Mapping[str, BySeed], name: str, has_zero: bool
) -> Figure:
    """Draw all the seeds' clients, in the order of their values."""
    plot = Plot(summary)
    axes, keys = plot.axes, []
    for label, seeds in rows.items():
        values = np.sort([value for seed in seeds for value in seed.values()])
        shares, look = (np.arange(len(values)) + 0.5) / len(values), plot.look_of(label)
        (line,) = axes.plot(shares, values, lw=1.3, markevery=1 + len(values) // 8, **look)
        keys.append((label, line))
    if has_zero:
        axes.axhline(0, color="0.5", lw=0.8, zorder=1)
    axes.set(xlabel="clients, from the lowest value to the highest", ylabel=name, xlim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    return plot.with_legend(keys)


class _Axis(NamedTuple):
    """A cost that a curve is drawn against."""

    name: str
    caption: str
    label: str


_AXES = {
    "rounds": _Axis("rounds", "rounds", "round"),
    "seconds": _Axis("seconds", "seconds", "seconds of training, without compiling"),
    "simulated_s": _Axis("simulated", "simulated time", "simulated seconds"),
    "bytes": _Axis("bytes", "bytes", "bytes up and down"),
    "bytes_up": _Axis("uploads", "uploads", "bytes uploaded"),
    "bytes_down": _Axis("downloads", "downloads", "bytes downloaded"),
}
NAMES = (
    *(axis.name for axis in _AXES.values()),
    *("loss", *CLIENT_NAMES, "speed", *partition_plot.NAMES),
)
"""Of all the figures that a task can have."""
WIDE = 20
"""Costs whose rows end so many times apart get a logarithmic axis."""


def drawings_of(summary: TaskSummary) -> list[Drawing]:
    """Return the figures that there is anything to draw in."""
    name, found = summary.rows[0].scores[0], []
    with drawing.style():
        for cost in (each for each in _costs(summary) if _has_curve(summary, name, each)):
            caption = f"{name} against {_AXES[cost].caption}"
            found.append(saved(_AXES[cost].name, caption, _curves(summary, name, cost)))
        if name != "loss" and _has_curve(summary, "loss"):
            loss = _curves(summary, "loss", "rounds")
            found.append(saved("loss", "test loss against rounds", loss))
        found += _client_drawings(summary)
        if any(row.group.finished for row in summary.rows):
            found.append(saved("speed", "speed by back end", _speed(summary)))
        found += partition_plot.drawings_of(summary)
    return found


def _costs(summary: TaskSummary) -> list[str]:
    """Uploads and downloads get figures of their own, unless those would repeat that of both."""
    is_even = all(row.a_round("bytes_up") == row.a_round("bytes_down") for row in summary.rows)
    return [cost for cost in _AXES if not (is_even and cost in ("bytes_up", "bytes_down"))]


def _has_curve(summary: TaskSummary, metric: str, cost: str = "rounds") -> bool:
    runs = (run for row in summary.rows for run in row.group.runs)
    return any(len(_points(run, metric, cost)) for run in runs)


def _points(run: RunRecord, metric: str, cost: str) -> NDArray[Any]:
    rows = [row for row in run["history"] if row.get(metric) is not None and cost in costs(row)]
    return np.array([(costs(row)[cost], row[metric]) for row in rows], float).reshape(-1, 2)


def _curves(summary: TaskSummary, metric: str, cost: str) -> Figure:
    plot = Plot(summary)
    axes, legend, faults, ends = plot.axes, {}, [], []
    for label, row in plot.rows:
        if cost == "simulated_s" and not row.simulated_s.n:
            continue
        group, style = row.group, plot.look_of(label)
        colour, dashes = style["color"], plot.of_backend(DASHES, group.first["backend"])
        counted = group.finished if group.values(metric) else []
        if seeds := [_points(run, metric, cost) for run in counted]:
            x, y = np.stack([s[: min(map(len, seeds))] for s in seeds]).T
            spent, every = x.mean(axis=1), 1 + len(seeds[0]) // 6
            axes.fill_between(spent, y.min(axis=1), y.max(axis=1), color=colour, alpha=0.18, lw=0)
            axes.plot(spent, y.mean(axis=1), ls=dashes, lw=1.3, markevery=every, **style)
            ends += spent[-1:].tolist()
            if len(x) == 1:  # A band needs two evaluations.
                axes.vlines(x.mean(), y.min(), y.max(), color=colour, alpha=0.3, lw=6)
        faults += [(_points(run, metric, cost), colour) for run in group.runs if not counted]
        mark = "*" if cost == "seconds" and group.is_contended else ""
        lost = f" ({len(group.ok)}/{group.seeds} ok)" if len(group.ok) < group.seeds else ""
        if lost or label not in legend:
            legend[label] = f"{label}{mark}{lost}", Line2D([], [], lw=1.3, **style)
    low, high = axes.dataLim.intervaly
    is_score = metric == summary.rows[0].scores[0]
    is_falling = not is_score or any(row.group.first["better"] == "lower" for row in summary.rows)
    if low > 0 and high > 30 * low and is_falling:
        axes.set_yscale("log")
    keys = list(legend.values())
    for backend in plot.backends if len(plot.backends) > 1 else ():
        keys.append((backend, Line2D([], [], color="0.3", ls=plot.of_backend(DASHES, backend))))
    may_blow_up = is_falling or not summary.rows[0].group.first["better"]
    keys += _faults(axes, [fault for fault in faults if len(fault[0])], may_blow_up)
    targets = {row.group.first["scoring"]["target"] for row in summary.rows}
    for target in (each for each in targets if each is not None and is_score):
        keys.append(
            (f"target {target:g}", axes.axhline(target, color="0.5", lw=0.8, ls=(0, (6, 3))))
        )
    if cost == "seconds" and any(row.group.is_contended for row in summary.rows):
        keys.append(("* shared its machine", Line2D([], [], lw=0)))
    if any(row.mark for row in summary.rows):
        keys.append((f"{DAGGER} scored on different examples", Line2D([], [], lw=0)))
    axes.set(xlabel=_AXES[cost].label, ylabel=one_line(metric))
    _scale_costs(axes, cost, ends)
    if axes.get_yscale() == "log":
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    return plot.with_legend(keys)


def _scale_costs(axes: Any, cost: str, ends: list[float]) -> None:
    """Lay out the horizontal axis, for curves that end at these costs."""
    if ends and 0 < WIDE * min(ends) < max(ends):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.xaxis.set_minor_formatter("")
    else:
        axes.set_xlim(0, None)
        is_whole = cost not in ("seconds", "simulated_s")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=is_whole, steps=[1, 2, 5, 10]))
    if cost.startswith("bytes"):
        axes.xaxis.set_major_formatter(EngFormatter("B"))


def _faults(
    axes: Any, faults: list[tuple[NDArray[Any], str]], may_blow_up: bool
) -> list[tuple[str, Any]]:
    """Draw the seeds that went wrong. One that blew up doesn't get to set the scale."""
    limits = axes.get_ylim() if axes.lines else None
    style: dict[str, Any] = {"lw": 0.6, "marker": "x", "markersize": 5}
    for points, colour in faults:
        axes.plot(*points.T, color=colour, markevery=[len(points) - 1], **style)
    if limits and faults and may_blow_up:
        axes.set_ylim(limits)
    low, high = axes.get_ylim()
    is_seen = any(((low <= points[:, 1]) & (points[:, 1] <= high)).any() for points, _ in faults)
    return [("a seed that went wrong", Line2D([], [], color="0.3", **style))] if is_seen else []


def _speed(summary: TaskSummary) -> Figure:
    plot = Plot(summary)
    axes, labels, backends = plot.axes, plot.labels, plot.backends
    keys, thickness = {}, 0.8 / len(backends)
    for label, row in plot.rows:
        group, backend = row.group, row.group.first["backend"]
        place = labels.index(label) - 0.4 + thickness * (backends.index(backend) + 0.5)
        time = group.timing("round_ms").mean
        colour, hatch = plot.of_backend(COLOURS, backend), plot.of_backend(HATCHES, backend)
        bars = axes.barh(place, time or 0, thickness, color=colour, hatch=hatch, edgecolor="white")
        mark = "*" if group.is_contended else ""
        text = group.first["status"] if time is None else f"{time:,.1f}{mark}"
        axes.bar_label(bars, [text], padding=2, fontsize=8)
        keys[backend] = bars
    names = [textwrap.fill(each, 26) for each in labels]
    axes.set_yticks(range(len(labels)), names, fontsize=8)
    axes.invert_yaxis()
    axes.margins(x=0.18)
    is_contended = any(row.group.is_contended for row in summary.rows)
    axes.set_xlabel("ms a round (* shared its machine)" if is_contended else "ms a round")
    lines = max(len(backends) + 1, *(name.count("\n") + 1.5 for name in names))
    return plot.with_legend(list(keys.items()), 0.8 + LINE * lines * len(labels))
