"""What all figures share: their colours, their size, their legend, and each row's look."""

import contextlib
import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure

from fedreg.printing import one_line
from fedreg.report.summary import TaskSummary

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's, which the colour-blind can tell apart, without their pale yellow."""
MARKERS = ("o", "s", "^", "D", "v", "P", "*", "<", ">", "h", "p")
"""Their number has no factor in common with the colours', so 77 pairs differ."""
DASHES = ("-", "--", ":", "-.")
HATCHES = ("", "////", "....", "xxxx")


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Draw and save inside this, whatever the user's own settings are."""
    own = {
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "text.parse_math": False,  # A name may hold a dollar sign.
        "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
        "svg.hashsalt": "fedreg",
    }
    defaults = {k: v for k, v in matplotlib.rcParamsDefault.items() if k != "backend"}
    with matplotlib.rc_context(defaults | own), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


WIDTH, HEIGHT, LINE = 4.4, 2.9, 0.165
"""In inches: a figure, without its legend, and a line of the legend."""


class Drawing(NamedTuple):
    """A figure, in both formats."""

    name: str
    caption: str
    svg: bytes
    pdf: bytes


def saved(name: str, caption: str, figure: Figure) -> Drawing:
    """Return a finished figure in both formats."""
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    figure.set_layout_engine("none")  # It is laid out now, which is half the work.
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Drawing(name, caption, svg.getvalue(), pdf.getvalue())


def nth(choices: Sequence[str], item: str, items: Sequence[str]) -> str:
    """Return the colour, marker or dashes of one of some items."""
    return choices[items.index(item) % len(choices)]


def labels_and_backends(summary: TaskSummary) -> tuple[list[str], list[str]]:
    """Return those of the rows that ran, each once."""
    shown = [
        (n, row)
        for n, row in zip(summary.marked_labels, summary.rows, strict=True)
        if row.group.first["data"]
    ]
    backends = (row.group.first["backend"] for _, row in shown)
    return list(dict.fromkeys(label for label, _ in shown)), list(dict.fromkeys(backends))


def look_of(label: str, labels: Sequence[str]) -> dict[str, Any]:
    """Return a row's colour and marker."""
    colour, marker = (nth(each, label, labels) for each in (COLOURS, MARKERS))
    return {"color": colour, "marker": marker, "markersize": 4}


def add_legend(figure: Figure, keys: Sequence[tuple[str, Any]], height: float) -> None:
    """Put a legend below a figure, which is `height` inches tall without it."""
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
