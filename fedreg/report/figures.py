"""Which figures a comparison has, and the one of its speed."""

import io
import textwrap
from collections.abc import Iterator

from matplotlib.figure import Figure

from fedreg.errors import InputError
from fedreg.printing import one_line
from fedreg.report import client_plots, drawing, partition_plot
from fedreg.report.ablation import ablation_of
from fedreg.report.comparison import SPREADS, Comparison
from fedreg.report.curves import AXES, curves_of
from fedreg.report.drawing import COLOURS, HATCHES, LINE, Drawing, Plot, saved
from fedreg.report.paper_table import MAIN
from fedreg.saving import safe

NAMES = (
    *(axis.name for axis in AXES.values()),
    *("loss", *client_plots.NAMES, "speed", *partition_plot.NAMES),
)
"""Of all the figures that a comparison can have, unless the reader asks for more."""


def leading(comparison: Comparison, is_wide: bool) -> Iterator[tuple[str, str, Figure]]:
    """Yield the name, caption and figure of any ablation, and then of the curves by round."""
    view = comparison.view
    for metric in (view.metrics or [MAIN]) if view.plot else ():
        figure, spread = (
            ablation_of(comparison, str(view.plot), metric),
            SPREADS[view.spread or "sd"],
        )
        caption = f"{_named(comparison, metric)} against {view.plot}, as the mean ± the {spread}"
        yield safe(f"{metric or 'score'}-by-{view.plot}"), caption, figure
    for metric in view.metrics or [MAIN]:
        if curves := curves_of(comparison, metric, "rounds", is_wide):
            caption = f"{_named(comparison, metric)} against rounds"
            yield safe(f"{metric}-by-round") if metric else "rounds", caption, curves


def drawings_of(comparison: Comparison, is_wide: bool) -> list[Drawing]:
    """Return the figures that there is anything to draw in."""
    with drawing.style():
        found = [saved(*each)._replace(leads=True) for each in leading(comparison, is_wide)]
        for cost in _costs(comparison):
            if figure := curves_of(comparison, MAIN, cost, is_wide):
                caption = f"{_named(comparison, MAIN)} against {AXES[cost].caption}"
                found.append(saved(AXES[cost].name, caption, figure))
        is_new = _named(comparison, MAIN) != "loss"
        if is_new and (figure := curves_of(comparison, "loss", "rounds", is_wide)):
            found.append(saved("loss", "test loss against rounds", figure))
        found += client_plots.drawings_of(comparison, is_wide)
        if any(row.group.finished for row in comparison.rows):
            found.append(saved("speed", "speed by back end", _speed(comparison)))
        found += partition_plot.drawings_of(comparison)
    return found


def _named(comparison: Comparison, metric: str) -> str:
    return metric or " and ".join(dict.fromkeys(row.scores[0] for row in comparison.rows))


def _costs(comparison: Comparison) -> list[str]:
    """Uploads and downloads get figures of their own, unless those would repeat that of both."""
    is_even = all(row.a_round("bytes_up") == row.a_round("bytes_down") for row in comparison.rows)
    left_out = ["bytes_up", "bytes_down"] * is_even + ["rounds"] * (not comparison.view.metrics)
    return [cost for cost in AXES if cost not in left_out]


def _speed(comparison: Comparison) -> Figure:
    plot = Plot(comparison, comparison.columns)
    labels, backends = plot.labels, plot.backends
    keys, thickness = {}, 0.8 / len(backends)
    names = [textwrap.fill(one_line(each), 26) for each in labels]
    for axes, column in plot.panels:
        groups = [(label, row.group) for label, row in plot.rows_of(column)]
        for label, group in groups:
            backend, time = group.first["backend"], group.timing("round_ms").mean
            place = labels.index(label) - 0.4 + thickness * (backends.index(backend) + 0.5)
            colour, hatch = plot.of_backend(COLOURS, backend), plot.of_backend(HATCHES, backend)
            bars = axes.barh(place, time or 0, thickness, color=colour, hatch=hatch, ec="white")
            text = (
                group.first["status"] if time is None else f"{time:,.1f}" + "*" * group.is_contended
            )
            axes.bar_label(bars, [text], padding=2, fontsize=8)
            keys[backend] = bars
        axes.set_yticks(range(len(labels)), names, fontsize=8)
        axes.set_ylim(len(labels) - 0.5, -0.5)
        axes.margins(x=0.25)
        is_contended = any(group.is_contended for _, group in groups)
        axes.set_xlabel("ms a round (* shared its machine)" if is_contended else "ms a round")
    lines = max(len(backends) + 0.3, *(name.count("\n") + 1.3 for name in names))
    return plot.with_legend(keys, 0.9 + LINE * lines * len(labels))


def lone_figure(comparison: Comparison, is_wide: bool, suffix: str) -> bytes:
    """Return the first of the leading figures, in the format of a file's suffix."""
    content = io.BytesIO()
    with drawing.style():
        for _, _, figure in leading(comparison, is_wide):
            figure.savefig(content, format=suffix[1:], dpi=200)
            return content.getvalue()
    raise InputError("These runs have no evaluations to draw.")
