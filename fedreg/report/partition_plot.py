"""The picture of `fedreg data`: each client's size, and its shares of the labels."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from fedreg.printing import one_line
from fedreg.report import palette

MOST_CLIENTS = 300


def draw(
    ids: NDArray[Any],
    sizes: NDArray[Any],
    counts: NDArray[Any] | None,
    groups: list[str],
    title: str,
    path: Path,
) -> None:
    """Save the picture of some clients, largest first. `counts` is by client and label group."""
    count = len(sizes)
    shown = np.linspace(0, count - 1, min(count, MOST_CLIENTS)).round().astype(int)
    with palette.style():
        rows = 1 if counts is None else 2
        figure = Figure(figsize=(8, 1 + 2.3 * rows), dpi=120, layout="constrained")
        grid: Any = figure.subplots(rows, sharex=True, squeeze=False, height_ratios=[1, 1.6][:rows])
        top, bottom = grid[0, 0], grid[-1, 0]
        width = 0.85 if len(shown) <= 100 else 1
        top.bar(range(len(shown)), sizes[shown], width, color=palette.COLOURS[0])
        top.set(ylabel="training rows", title=one_line(title))
        top.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        if sizes[0] > 30 * max(1, np.median(sizes)):
            top.set_yscale("log")
            top.set_ylim(bottom=0.7)
            top.yaxis.set_major_formatter("{x:,.0f}")
            top.yaxis.set_minor_formatter("")
        if counts is not None:
            shares = counts[shown].T / np.maximum(sizes[shown], 1)
            image = bottom.imshow(shares, aspect="auto", cmap="Blues", vmin=0, interpolation="none")
            ticks = range(len(groups) - 1, -1, -1 - len(groups) // 21)
            bottom.set_yticks(ticks, [_short(groups[each], 24) for each in ticks])
            bottom.set_ylabel("label")
            figure.colorbar(image, ax=bottom, label="share of the client's rows")
        names = [_short(each, 16) for each in ids] if count <= 40 else []
        upright = sum(map(len, names)) > 60
        bottom.set_xticks(range(len(names)), names, rotation=90 if upright else 0)
        some = f"{len(shown)} of the " if len(shown) < count else ""
        bottom.set_xlabel(f"{some}{count:,} clients, from the largest to the smallest")
        figure.savefig(path)


def _short(name: str, most: int) -> str:
    """Cut a long name in the middle, since files' names often start alike."""
    name = one_line(name)
    return name if len(name) <= most else f"{name[:5]}\N{HORIZONTAL ELLIPSIS}{name[6 - most :]}"
