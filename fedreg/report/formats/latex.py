"""The results as LaTeX tables, which need only booktabs."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence

from fedreg.notes import Note
from fedreg.printing import one_line
from fedreg.report import paper_table
from fedreg.report.comparison import Comparison, Report
from fedreg.report.summary import TaskSummary
from fedreg.report.tables import Marked, Table, costs_apart, tables_of

PAGE, GAP, CHARACTER = 345, 8, 4.5
"""In points: the article class's line, the space between columns, and about a character."""
LINES, LINE_OF_NOTES = 52, 90
"""What a page surely holds: lines of a table or of its notes, and characters in one of those."""
CAPTION = 1 / 55
"""The lines that a character of a caption takes."""
LONGEST_LABEL, CONTINUED = 60, "Continued."
_SPECIAL = {
    **{each: f"\\{each}" for each in "&%$#_{}"},
    **{each: f"{{{each}}}" for each in "[]*"},  # After \\ or a rule, they would be its argument.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "\N{DAGGER}": r"$\dagger$",
    "ß": r"\ss{}",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{EN DASH}": r"\textendash{}",
    "\N{EM DASH}": r"\textemdash{}",
    "\N{MICRO SIGN}": r"$\mu$",
}
_ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"'}
_ACCENTS |= {"\u030a": "r", "\u030c": "v", "\u0327": "c"}
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma "
    "sigma tau upsilon phi chi psi omega"
).split()


def as_latex(report: Report) -> str:
    """Return a `table*` for each of the results' tables. A task's notes are under its first."""
    blocks = [r"% Needs \usepackage{booktabs}"]
    if report.is_wide:
        return "\n".join([*blocks, *_wide(report.comparisons[0])])
    for summary in report.summaries:
        if max(map(len, summary.labels)) > LONGEST_LABEL:
            summary = summary.shortened()
        for table in _tables(summary):
            caption = f"{summary.task}. {table.title}" if table.title else summary.heading
            blocks += _floats(summary.task, caption, table, [] if table.title else summary.notes)
    return "\n".join(blocks)


def _wide(comparison: Comparison) -> Iterator[str]:
    """What a paper's reader must know is under the table, and the other notes are comments."""
    legend, rest = (
        comparison.notes[: len(comparison.legend)],
        comparison.notes[len(comparison.legend) :],
    )
    notes = [*legend, *(note for note in rest if note.severity != "info")]
    for table in paper_table.tables_of(comparison):
        if sum(_widths(table)) > PAGE:
            broken = (each.replace(" ", "\n") for each in table.headings[table.texts :])
            table = table._replace(headings=[*table.headings[: table.texts], *broken])
        for place, piece in enumerate(table.pieces(_widths(table), PAGE)):
            yield from _floats(comparison.stem, CONTINUED if place else table.remark, piece, notes)
            notes = []
    yield from (f"% {escaped(note)}" for note in rest if note.severity == "info")


def _floats(name: str, caption: str, table: Table, notes: Sequence[Note]) -> Iterator[str]:
    """Cut a table and its notes into pages, since LaTeX loses what a float can't hold."""
    room = max(1, LINES - math.ceil(CAPTION * len(caption)))
    while len(table.body) > room:
        yield _float(caption, _tabular(table._replace(body=table.body[:room])))
        caption, table, room = CONTINUED, table._replace(body=table.body[room:]), LINES - 1
    first, *more = _pages(notes, room - len(table.body))
    yield _float(caption, [*_tabular(table), *_below(first)])
    yield from (_float(f"{name}. More notes", _below(each)) for each in more)


def _pages(notes: Sequence[Note], room: int) -> list[list[str]]:
    pages: list[list[str]] = [[]]
    for text in map(str, notes):
        lines = math.ceil(len(text) / LINE_OF_NOTES)
        if lines > room:
            pages.append([])
            room = LINES
        pages[-1].append(text)
        room -= lines
    return pages


def escaped(text: str) -> str:
    """Return LaTeX that prints `text`. What pdfLaTeX has no glyph for is given by its number."""
    pieces = map(_character, unicodedata.normalize("NFC", one_line(text)))
    return re.sub("-(?=-)", "-{}", "".join(pieces))


def _character(character: str) -> str:
    if character in _SPECIAL or " " <= character <= "~":
        return _SPECIAL.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    place = ord(character) - ord("\N{GREEK SMALL LETTER ALPHA}")
    if 0 <= place < len(_GREEK):
        return "o" if _GREEK[place] == "-" else f"$\\{_GREEK[place]}$"
    return f"{{[}}U+{ord(character):04X}{{]}}"


def _tables(summary: TaskSummary) -> list[Table]:
    """The first is too wide for a page, so its costs get a table of their own."""
    main, *others = tables_of(summary)
    others = [piece for table in others for piece in table.pieces(_widths(table), PAGE)]
    scores, costs = costs_apart(summary, main)
    return [_narrow(scores, "_"), *(_narrow(each, " ") for each in others), _narrow(costs, "/| ")]


def _narrow(table: Table, marks: str) -> Table:
    """If a table is too wide, break its numbers' headings after the first of some marks."""
    if sum(_widths(table)) <= PAGE or table.is_divisible:
        return table
    headings = [
        each if is_text else re.sub(marks, lambda mark: mark[0].strip() + "\n", each, count=1)
        for each, is_text in zip(table.headings, table.is_text, strict=True)
    ]
    return table._replace(headings=headings)


def _widths(table: Table) -> list[float]:
    headings = (max(each.split("\n"), key=len) for each in table.headings)
    columns = zip(headings, *table.body, strict=True)
    return [CHARACTER * max(map(len, column)) + GAP for column in columns]


def _columns(table: Table) -> list[str]:
    """If the table is too wide, its long text columns wrap."""
    widths = _widths(table)
    wraps = [text and width > 80 for text, width in zip(table.is_text, widths, strict=True)]
    long = sum(width for width, does in zip(widths, wraps, strict=True) if does)
    share = 1 - (sum(widths) - PAGE) / long if long else 1
    return [
        f"p{{{max(50, share * width - GAP):.0f}pt}}" if does and share < 1 else "rl"[text]
        for text, width, does in zip(table.is_text, widths, wraps, strict=True)
    ]


def _tabular(table: Table) -> list[str]:
    columns = _columns(table)

    def line(cells: Sequence[str]) -> str:
        plain = (re.sub(r"^([-+])(?=\d)", r"$\1$", _stacked(cell)) for cell in cells)
        signed = map(_marked, cells, plain)
        pairs = zip(signed, columns, strict=True)
        aligned = (rf"\raggedright {cell}" if len(column) > 1 else cell for cell, column in pairs)
        return " & ".join(aligned) + r" \\"

    return [
        r"\smallskip\footnotesize",
        r"\setlength{\tabcolsep}{4pt}",
        # The last column of a paper's table leaves room for a star.
        rf"\begin{{tabular}}{{@{{}}{''.join(columns)}{'' if table.texts else '@{}'}}}",
        r"\toprule",
        line(table.headings),
        r"\midrule",
        *map(line, table.body),
        r"\bottomrule",
        r"\end{tabular}",
    ]


def _marked(cell: str, latex: str) -> str:
    if not isinstance(cell, Marked):
        return latex
    latex = latex.replace(r" $\pm$ ", r"\,$\pm$\,")
    return (
        rf"\textbf{{{latex}}}" if cell.is_best else latex
    ) + r"\rlap{$^*$}" * cell.is_significant


def _stacked(cell: str) -> str:
    lines = r"\\".join(map(escaped, cell.split("\n")))
    return rf"\shortstack[r]{{{lines}}}" if "\n" in cell else lines


def _below(notes: Sequence[str]) -> list[str]:
    lines = [escaped(note) + r"\par" for note in notes]
    return [r"\par\smallskip\raggedright\scriptsize", *lines] if notes else []


def _float(caption: str, body: Sequence[str]) -> str:
    start = [r"\begin{table*}[htbp]", r"\centering", rf"\caption{{{escaped(caption)}}}"]
    start[2:2] = [r"\addtocounter{table}{-1}"] * (caption == CONTINUED)
    return "\n".join([*start, *body, r"\end{table*}"])
