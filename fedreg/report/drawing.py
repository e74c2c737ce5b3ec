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


def warm_up() -> None:
    """Have matplotlib load its fonts and both formats."""
    with style():
        figure = Figure()
        figure.text(0, 0, "0")
        saved("", "", figure)


class Plot:
    """A figure of a task's rows, in which a label or a back end always has the same look."""

    def __init__(self, summary: TaskSummary) -> None:
        pairs = zip(summary.marked_labels, summary.rows, strict=True)
        self.rows = [(label, row) for label, row in pairs if row.group.first["data"]]
        """Those that ran."""
        self.labels = list(dict.fromkeys(label for label, _ in self.rows))
        self.backends = list(dict.fromkeys(row.group.first["backend"] for _, row in self.rows))
        self._figure = Figure(layout="constrained")
        self.axes = self._figure.subplots()

    def look_of(self, label: str) -> dict[str, Any]:
        """Return a row's colour and marker."""
        place = self.labels.index(label)
        colour, marker = COLOURS[place % len(COLOURS)], MARKERS[place % len(MARKERS)]
        return {"color": colour, "marker": marker, "markersize": 4}

    def of_backend(self, choices: Sequence[str], backend: str) -> str:
        """Return a back end's colour, dashes or hatches."""
        return choices[self.backends.index(backend) % len(choices)]

    def with_legend(self, keys: Sequence[tuple[str, Any]], height: float = HEIGHT) -> Figure:
        """Return the figure with a legend below. It is `height` inches tall without that."""
        texts = [textwrap.fill(one_line(text), 62) for text, _ in keys]
        columns = max(1, min(3, 66 // (max(map(len, texts)) + 8)))
        rows = -(-sum(text.count("\n") + 1 for text in texts) // columns)
        self._figure.set_size_inches(WIDTH, height + LINE * rows)
        legend = self._figure.legend(
            [handle for _, handle in keys],
            ["."] * len(keys),  # A label that starts with an underscore would be left out.
            loc="outside lower center",
            ncols=columns,
            frameon=False,
            fontsize=8,
        )
        for shown, text in zip(legend.get_texts(), texts, strict=True):
            shown.set_text(text)
        return self._figure
