"""A task's figures: the score against rounds, seconds and bytes, and the speed by back end."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import NDArray

from fedreg.printing import one_line
from fedreg.report import palette
from fedreg.report.scored_examples import DAGGER
from fedreg.report.summary import TaskSummary
from fedreg.results.record import RunRecord
from fedreg.results.scoring import COSTS, costs

WIDTH, HEIGHT, LINE = 4.4, 2.9, 0.165
"""In inches: a figure, without its legend, and a line of the legend."""
_AXES = {
    "rounds": "round",
    "seconds": "seconds of training, without compiling",
    "bytes": "bytes up and down",
}


class Drawing(NamedTuple):
    """A figure, in both formats."""

    name: str
    caption: str
    svg: bytes
    pdf: bytes


def drawings_of(summary: TaskSummary) -> list[Drawing]:
    """Return the figures that there is anything to draw in."""
    name, found = summary.rows[0].scores[0], []
    with palette.style():
        if any(len(_points(run, name, "rounds")) for row in summary.rows for run in row.group.runs):
            found += [_saved(c, f"{name} against {c}", _curves(summary, name, c)) for c in COSTS]
        if any(row.group.ok for row in summary.rows):
            found.append(_saved("speed", "speed by back end", _speed(summary)))
    return found


def _saved(name: str, caption: str, figure: Figure) -> Drawing:
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    figure.set_layout_engine("none")  # It is laid out now, which is half the work.
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Drawing(name, caption, svg.getvalue(), pdf.getvalue())


def _points(run: RunRecord, metric: str, cost: str) -> NDArray[Any]:
    rows = [row for row in run["history"] if row.get(metric) is not None]
    return np.array([(costs(row)[cost], row[metric]) for row in rows], float).reshape(-1, 2)


def _nth(choices: Sequence[str], item: str, items: Sequence[str]) -> str:
    return choices[items.index(item) % len(choices)]


def _groups(summary: TaskSummary) -> tuple[list[str], list[str]]:
    shown = [
        (n, row)
        for n, row in zip(summary.marked_labels, summary.rows, strict=True)
        if row.group.first["data"]
    ]
    backends = (row.group.first["backend"] for _, row in shown)
    return list(dict.fromkeys(label for label, _ in shown)), list(dict.fromkeys(backends))


def _curves(summary: TaskSummary, metric: str, cost: str) -> Figure:
    (labels, backends), figure = _groups(summary), Figure(layout="constrained")
    axes, legend, faults = figure.subplots(), {}, []
    for label, row in zip(summary.marked_labels, summary.rows, strict=True):
        if not row.group.first["data"]:
            continue
        group, colour = row.group, _nth(palette.COLOURS, label, labels)
        style: dict[str, Any] = {
            "color": colour,
            "marker": _nth(palette.MARKERS, label, labels),
            "markersize": 4,
        }
        dashes = _nth(palette.DASHES, group.first["backend"], backends)
        if seeds := [_points(run, metric, cost) for run in group.ok]:
            x, y = np.stack([s[: min(map(len, seeds))] for s in seeds]).T
            every = len(seeds[0]) // 6
            axes.fill_between(
                x.mean(axis=1), y.min(axis=1), y.max(axis=1), color=colour, alpha=0.18, lw=0
            )
            axes.plot(
                x.mean(axis=1), y.mean(axis=1), ls=dashes, lw=1.3, markevery=1 + every, **style
            )
            if len(x) == 1:  # A band needs two evaluations.
                axes.vlines(x.mean(), y.min(), y.max(), color=colour, alpha=0.3, lw=6)
        faults += [
            (_points(run, metric, cost), colour) for run in group.runs if run not in group.ok
        ]
        mark = "*" if cost == "seconds" and group.is_contended else ""
        lost = f" ({len(group.ok)}/{group.seeds} ok)" if len(group.ok) < group.seeds else ""
        if lost or label not in legend:
            legend[label] = f"{label}{mark}{lost}", Line2D([], [], lw=1.3, **style)
    low, high = axes.dataLim.intervaly
    if (
        low > 0
        and high > 30 * low
        and any(each.group.first["better"] == "lower" for each in summary.rows)
    ):
        axes.set_yscale("log")
    keys = list(legend.values())
    if len(backends) > 1:
        keys += [
            (b, Line2D([], [], color="0.3", ls=_nth(palette.DASHES, b, backends))) for b in backends
        ]
    keys += _faults(axes, [each for each in faults if len(each[0])], summary)
    targets = {row.group.first["scoring"]["target"] for row in summary.rows}
    for target in (each for each in targets if each is not None):
        keys.append(
            (f"target {target:g}", axes.axhline(target, color="0.5", lw=0.8, ls=(0, (6, 3))))
        )
    if cost == "seconds" and any(row.group.is_contended for row in summary.rows):
        keys.append(("* shared its machine", Line2D([], [], lw=0)))
    if any(row.mark for row in summary.rows):
        keys.append((f"{DAGGER} scored on different examples", Line2D([], [], lw=0)))
    axes.set(xlabel=_AXES[cost], ylabel=one_line(metric), xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=cost != "seconds", steps=[1, 2, 5, 10]))
    if cost == "bytes":
        axes.xaxis.set_major_formatter(EngFormatter("B"))
    if axes.get_yscale() == "log":
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    _add_legend(figure, keys, HEIGHT)
    return figure


def _faults(
    axes: Any, faults: list[tuple[NDArray[Any], str]], summary: TaskSummary
) -> list[tuple[str, Any]]:
    """Draw the seeds that went wrong. One that blew up doesn't get to set the scale."""
    limits = axes.get_ylim() if axes.lines else None
    style: dict[str, Any] = {"lw": 0.6, "marker": "x", "markersize": 5}
    for points, colour in faults:
        axes.plot(*points.T, color=colour, markevery=[len(points) - 1], **style)
    if limits and faults and summary.rows[0].group.first["better"] != "higher":
        axes.set_ylim(limits)
    low, high = axes.get_ylim()
    is_seen = any(((low <= points[:, 1]) & (points[:, 1] <= high)).any() for points, _ in faults)
    return [("a seed that went wrong", Line2D([], [], color="0.3", **style))] if is_seen else []


def _speed(summary: TaskSummary) -> Figure:
    (labels, backends), figure = _groups(summary), Figure(layout="constrained")
    axes, keys, thickness = figure.subplots(), {}, 0.8 / len(backends)
    for label, row in zip(summary.marked_labels, summary.rows, strict=True):
        group, backend = row.group, row.group.first["backend"]
        if not group.first["data"]:
            continue
        place = labels.index(label) - 0.4 + thickness * (backends.index(backend) + 0.5)
        time = group.timing("round_ms").mean
        colour, hatch = (
            _nth(each, backend, backends) for each in (palette.COLOURS, palette.HATCHES)
        )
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
    _add_legend(figure, list(keys.items()), 0.8 + LINE * lines * len(labels))
    return figure


def _add_legend(figure: Figure, keys: Sequence[tuple[str, Any]], height: float) -> None:
    texts = [textwrap.fill(one_line(text), 62) for text, _ in keys]
    columns = max(1, min(3, 66 // (max(map(len, texts)) + 8)))
    rows = -(-sum(text.count("\n") + 1 for text in texts) // columns)
    figure.set_size_inches(WIDTH, height + LINE * rows)
    legend = figure.legend(
        [handle for _, handle in keys],
        ["."] * len(keys),  # A label that starts with an underscore would be left out.
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize=8,
    )
    for shown, text in zip(legend.get_texts(), texts, strict=True):
        shown.set_text(text)
