"""The picture of a partition: each client's size, and its shares of the labels."""

import contextlib
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedreg.printing import one_line, short
from fedreg.report import drawing
from fedreg.report.comparison import Comparison
from fedreg.report.drawing import WIDTH, Drawing, saved
from fedreg.report.traits import counted, partition_of
from fedreg.results.files import PARTITION, file_of
from fedreg.results.record import SavedSpread, option_of

NAMES = ("partition", "partition-2", "partition-3", "partition-4")
"""A task's first few partitions are drawn."""


def drawn(spread: SavedSpread, title: str, suffix: str) -> bytes:
    """Return the picture of `fedreg data`, in the format of a file's suffix."""
    content = io.BytesIO()
    with drawing.style():
        _figure(spread, title, 8).savefig(content, format=suffix[1:].lower())
    return content.getvalue()


def drawings_of(comparison: Comparison) -> Iterator[Drawing]:
    """Yield the picture of each way of partitioning, for its first seed."""
    files: dict[str, tuple[str, Path]] = {}
    for run in (run for row in comparison.rows for run in row.group.runs):
        path, data = file_of(run, PARTITION), run["data"]
        if path and option_of(run, "run", "mode") == "federated":
            about = f"{run['task']}, {counted(data['clients'], 'client')} ({partition_of(data)})"
            seed = "" if data["partition"] == "own" else f", seed {run['seed']}"
            files.setdefault(about, (f"the partition: {about}{seed}", path))
    for name, (about, (caption, path)) in zip(NAMES, files.items(), strict=False):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # It is damaged.
            yield saved(name, caption, _figure(json.loads(path.read_bytes()), about, WIDTH))


def _figure(spread: SavedSpread, title: str, inches: float) -> Figure:
    count, ids, groups = spread["clients"], spread["ids"], spread["groups"]
    sizes, counts = np.array(spread["sizes"]), spread["counts"]
    rows = 1 if counts is None else 2
    figure = Figure(figsize=(inches, 1 + 0.29 * inches * rows), dpi=120, layout="constrained")
    grid: Any = figure.subplots(rows, sharex=True, squeeze=False, height_ratios=[1, 1.6][:rows])
    top, bottom = grid[0, 0], grid[-1, 0]
    width = 0.85 if len(sizes) <= 100 else 1
    top.bar(range(len(sizes)), sizes, width, color=drawing.COLOURS[0])
    top.set(ylabel="training rows")
    top.set_title(one_line(title), fontsize=9)
    top.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    if sizes[0] > 30 * max(1, np.median(sizes)):
        top.set_yscale("log")
        top.set_ylim(bottom=0.7)
        top.yaxis.set_major_formatter("{x:,.0f}")
        top.yaxis.set_minor_formatter("")
    room = inches
    if counts is not None:
        shares = np.transpose(counts) / np.maximum(sizes, 1)
        image = bottom.imshow(shares, aspect="auto", cmap="Blues", vmin=0, interpolation="none")
        ticks = range(len(groups) - 1, -1, -1 - len(groups) // int(2.7 * inches))
        labels = [short(groups[each], 24) for each in ticks]
        bottom.set_yticks(ticks, labels)
        room -= 0.06 * max(0, *(len(each) - 10 for each in labels))  # Long ones narrow the plot.
        bottom.set_ylabel("label")
        figure.colorbar(image, ax=bottom, label="share of the client's rows")
    names = [short(each, 16) for each in ids] if count <= 5 * room else []
    upright = len(names) * (max(map(len, names), default=0) + 0.5) > 11 * (room - 1)
    bottom.set_xticks(range(len(names)), names, rotation=90 if upright else 0)
    some = f"{len(sizes)} of the " if len(sizes) < count else ""
    bottom.set_xlabel(f"{some}{counted(count, 'client')}, from the largest to the smallest")
    return figure
