"""What all figures share: their colours, their size, their legend, and each row's look."""

import collections
import contextlib
import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedreg.printing import one_line, short
from fedreg.report.comparison import Column, Comparison
from fedreg.report.row_stats import RowStats

COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#332288", "#999933", "#882255", "#777777", "#117733", "#8C510A"),
)
"""Okabe and Ito's, which the colour-blind can tell apart, and then some darker ones."""
MARKERS = ("o", "s", "^", "D", "v", "P", "*", "<", ">", "h", "p")
"""Their number has no factor in common with the colours', so 132 pairs differ."""
CENTRAL: dict[str, Any] = {"color": "black", "ls": (0, (5, 2.5)), "lw": 1.1}
MOST_METHODS, MOST_PANELS = 40, 12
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
"""In inches: a figure of one panel, without its legend, and a line of the legend."""
PAGE, PANEL = 7.0, 2.3
"""In inches: the width of a figure of several panels, and the height of one of those."""


class Drawing(NamedTuple):
    """A figure, in both formats."""

    name: str
    caption: str
    svg: bytes
    pdf: bytes
    inches: float
    """Its width."""
    leads: bool = False
    """Whether the page opens with it."""


def saved(name: str, caption: str, figure: Figure) -> Drawing:
    """Return a finished figure in both formats."""
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    figure.set_layout_engine("none")  # It is laid out now, which is half the work.
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Drawing(name, caption, svg.getvalue(), pdf.getvalue(), figure.get_figwidth())


def warm_up() -> None:
    """Have matplotlib load its fonts and both formats."""
    with style():
        figure = Figure()
        figure.text(0, 0, "0")
        saved("", "", figure)


class Plot:
    """A panel for each column, in all of which a label or a back end has the same look."""

    def __init__(
        self, comparison: Comparison, columns: Sequence[Column], shares: bool = True
    ) -> None:
        """If it `shares`, the panels of one task and main metric have one vertical axis."""
        self._places = {label: place for place, label in enumerate(comparison.methods)}
        ran = [
            (label, row.group.first["backend"])
            for column in comparison.columns
            for label, row in zip(column.summary.labels, column.summary.rows, strict=True)
            if row.group.first["data"]
        ]
        labels = sorted({label for label, _ in ran}, key=self._places.__getitem__)
        self.labels = labels[:MOST_METHODS]
        self.backends = list(dict.fromkeys(backend for _, backend in ran))
        self._cuts = [
            f"only the first {most} of {len(whole):,} {noun}"
            for whole, most, noun in (
                (labels, MOST_METHODS, "rows"),
                (columns, MOST_PANELS, "columns"),
            )
            if len(whole) > most
        ]
        self._figure, count = Figure(layout="constrained"), min(len(columns), MOST_PANELS)
        tasks = collections.Counter(column.summary.task for column in columns[:count])
        self._across = count if count <= 3 else 2 if count == 4 else 3
        if len(tasks) > 1 and len(sizes := {*tasks.values()}) == 1 and 1 < min(sizes) <= 4:
            self._across = min(sizes)  # A line for each task.
        self._down = -(-count // self._across)
        self.panels: list[tuple[Any, Column]] = []
        leaders: dict[tuple[str, str], Any] = {}
        for place, column in enumerate(columns[:count]):
            key = column.summary.task, column.summary.rows[0].scores[0]
            leader = leaders.get(key) if shares else None
            axes = self._figure.add_subplot(self._down, self._across, place + 1, sharey=leader)
            if leaders.setdefault(key, axes) is not axes and shares and place % self._across:
                axes.tick_params(labelleft=False)
                axes.yaxis.label.set_visible(False)
            axes.set_title(textwrap.fill(short(column.title, 80), 84 // self._across), fontsize=9)
            self.panels.append((axes, column))

    def rows_of(self, column: Column) -> list[tuple[str, RowStats]]:
        """Return those of a column's rows that are drawn. Of several central runs, one is."""
        pairs, shown = zip(column.summary.labels, column.summary.rows, strict=True), {*self.labels}
        rows = [(label, row) for label, row in pairs if label in shown and row.group.first["data"]]
        usual = [(label, row) for label, row in rows if not row.group.is_central]
        central = [(label, row) for label, row in rows if row.group.is_central]
        return [*usual, *central[:1]] if usual else rows

    def is_reference(self, column: Column, row: RowStats) -> bool:
        """Return whether a row is a central run beside federated ones."""
        return row.group.is_central and not all(r.group.is_central for r in column.summary.rows)

    def look_of(self, label: str) -> dict[str, Any]:
        """Return a row's colour and marker."""
        place = self._places[label]
        colour, marker = COLOURS[place % len(COLOURS)], MARKERS[place % len(MARKERS)]
        return {"color": colour, "marker": marker, "markersize": 3.5}

    def of_backend(self, choices: Sequence[str], backend: str) -> str:
        """Return a back end's colour, dashes or hatches."""
        return choices[self.backends.index(backend) % len(choices)]

    def backend_keys(self) -> dict[str, Any]:
        """Return the legend's keys for the back ends' dashes, if there are several."""
        several = self.backends if len(self.backends) > 1 else ()
        return {b: Line2D([], [], color="0.3", ls=self.of_backend(DASHES, b)) for b in several}

    def with_legend(self, keys: Mapping[str, Any], height: float | None = None) -> Figure:
        """Return the figure with a legend below. A panel is `height` inches tall."""
        keys = {**keys, **{text: Line2D([], [], lw=0) for text in self._cuts}}
        width, usual = (WIDTH, HEIGHT) if len(self.panels) == 1 else (PAGE, PANEL)
        characters = int(15 * width)
        texts = [textwrap.fill(one_line(text), characters - 4) for text in keys]
        most = max(1, min(len(texts), characters // (max(map(len, texts), default=0) + 7)))
        rows = -(-sum(text.count("\n") + 1 for text in texts) // most)
        self._figure.set_size_inches(width, (height or usual) * self._down + LINE * rows)
        legend = self._figure.legend(
            [*keys.values()],
            ["."] * len(keys),  # A label that starts with an underscore would be left out.
            loc="outside lower center",
            ncols=max(1, -(-len(texts) // max(1, rows))),
            frameon=False,
            fontsize=8,
        )
        for shown, text in zip(legend.get_texts(), texts, strict=True):
            shown.set_text(text)
        return self._figure


def finish(axes: Any, metric: str, in_percent: bool = False) -> None:
    """Name a panel's vertical axis, and give it a grid."""
    axes.set_ylabel(one_line(metric) + " (%)" * in_percent)
    if in_percent:
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:z.6g}")
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
