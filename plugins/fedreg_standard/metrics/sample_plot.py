"""Generated samples beside real ones, as a PNG file."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

SIDE = 8
COLOURS = {"generated": "#D55E00", "real": "#0072B2"}


def compare(generated: NDArray[Any], real: NDArray[Any]) -> bytes:
    """Draw the first images in two grids; else a histogram, or the first two values as points."""
    from matplotlib.figure import Figure  # It is slow to import.

    figure = Figure(figsize=(8, 4.3), dpi=100, layout="constrained")
    sets = {"generated": generated, "real": real}
    if real.ndim == 3 or (real.ndim == 4 and real.shape[3] in (1, 3)):
        low, span = real.min(), np.ptp(real) or 1
        for axes, (name, images) in zip(figure.subplots(1, 2), sets.items(), strict=True):
            grid = _grid(np.clip((images[: SIDE**2] - low) / span, 0, 1))
            axes.imshow(grid, cmap="gray_r", vmin=0, vmax=1, interpolation="nearest")
            axes.set(title=name, xticks=[], yticks=[])
    else:
        _plot(figure.subplots(), {name: x.reshape(len(x), -1) for name, x in sets.items()})
    png = io.BytesIO()
    figure.savefig(png, format="png", metadata={"Software": None})
    return png.getvalue()


def _grid(images: NDArray[Any]) -> NDArray[Any]:
    images = images.reshape(*images.shape[:3], -1)
    cells = np.pad(images, ((0, SIDE**2 - len(images)), (1, 1), (1, 1), (0, 0)))
    _, height, width, channels = cells.shape
    rows = cells.reshape(SIDE, SIDE, height, width, channels).swapaxes(1, 2)
    return rows.reshape(SIDE * height, SIDE * width, channels)


def _plot(axes: Any, sets: dict[str, NDArray[Any]]) -> None:
    for name, rows in reversed(sets.items()):
        style = {"label": name, "color": COLOURS[name], "alpha": 0.6}
        if rows.shape[1] == 1:
            bins = np.histogram_bin_edges(np.concatenate(list(sets.values())), 61)
            axes.hist(rows[:, 0], bins, weights=np.full(len(rows), 1 / len(rows)), **style)
            axes.set(xlabel="value", ylabel="share of samples")
        else:
            axes.scatter(*rows[:2000, :2].T, s=8, marker="o" if name == "real" else "x", **style)
            axes.set(xlabel="first value", ylabel="second value")
    axes.legend()
