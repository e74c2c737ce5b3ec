"""A metric against the values of one option."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedreg.errors import InputError
from fedreg.printing import one_line, short
from fedreg.report import drawing, paper_table
from fedreg.report.comparison import ANY, Column, Comparison
from fedreg.report.drawing import CENTRAL, DASHES, Plot
from fedreg.results.record import written


def ablation_of(comparison: Comparison, option: str, metric: str) -> Figure:
    """Draw a line for each method, in a panel for each value of the columns' other options."""
    panels: dict[str, list[Column]] = {}
    for column in comparison.columns:
        panels.setdefault(repr(_without(column, option).values), []).append(column)
    values = list(
        dict.fromkeys(c.values[option] for c in comparison.columns if c.values[option] is not ANY)
    )
    if len(values) < 2:
        raise InputError(
            f"--plot needs an option with several values, but the runs have one {option}."
        )
    plot = Plot(comparison, [_without(each[0], option) for each in panels.values()])
    keys: dict[str, Any] = {}
    for (axes, _), columns in zip(plot.panels, panels.values(), strict=False):
        places = _places(axes, values)
        lines: dict[tuple[str, str], dict[float, paper_table.Cell]] = {}
        references = set()
        for column in columns:
            scores = paper_table.scores_of(column, metric, comparison.view.spread)
            for label, row in plot.rows_of(column):
                key = label, row.group.first["backend"]
                if scores.cells[key].found.mean is not None:
                    place = places.get(column.values[option], 0)
                    lines.setdefault(key, {})[place] = scores.cells[key]
                    references |= {key} if plot.is_reference(column, row) else set()
        for (label, backend), cells in lines.items():
            look = {**plot.look_of(label), "lw": 1.2, "ls": plot.of_backend(DASHES, backend)}
            is_level = all(c.values[option] is ANY for c in columns)
            line = _line(axes, cells, CENTRAL if (label, backend) in references else look, is_level)
            keys.setdefault(label, line)
        axes.set_xlabel(one_line(option))
        drawing.finish(axes, scores.metric, scores.is_share)
    return plot.with_legend(keys | plot.backend_keys())


def _without(column: Column, option: str) -> Column:
    return column._replace(values={k: v for k, v in column.values.items() if k != option})


def _places(axes: Any, values: Sequence[Any]) -> dict[Any, float]:
    """Lay out the horizontal axis. Numbers stand by their size, unless that would crowd them."""
    places = {value: float(place) for place, value in enumerate(values)}
    if all(isinstance(each, int | float) and not isinstance(each, bool) for each in values):
        ordered = np.sort(np.array(values, float))
        is_log = ordered[0] > 0 and ordered[-1] >= 10 * ordered[0]
        gaps = np.diff(np.log(ordered) if is_log else ordered)
        places = {value: float(place) for place, value in enumerate(sorted(values))}
        if gaps.min() > min(0.1, 0.5 / len(gaps)) * gaps.sum():
            places = {value: value for value in places}
            axes.set_xscale("log" if is_log else "linear")
    names = [
        short(written({"": "default" if v is None else v})[0][1:].removesuffix(".0"), 16)
        for v in places
    ]
    axes.set_xticks([*places.values()], names, rotation=30 if len("".join(names)) > 24 else 0)
    axes.minorticks_off()
    return places


def _line(
    axes: Any, cells: Mapping[float, paper_table.Cell], look: Mapping[str, Any], is_level: bool
) -> Line2D:
    """Draw one method. One that lacks the option is a level line, in a band."""
    x = sorted(cells)
    means, spreads = np.array([(cells[at].found.mean, cells[at].found.interval or 0) for at in x]).T
    if is_level or (len(x) > 1 and len({cell.row.group for cell in cells.values()}) == 1):
        look = look if look is CENTRAL else {**look, "marker": ""}
        axes.axhline(means[0], **look)
        if look is not CENTRAL:
            axes.axhspan(
                *(means[0] + side * spreads[0] for side in (-1, 1)),
                color=look["color"],
                alpha=0.12,
                lw=0,
            )
    else:
        axes.errorbar(
            x, means, None if look is CENTRAL else spreads, capsize=2, elinewidth=0.8, **look
        )
    return Line2D([], [], **look)
