"""report.html, which holds all that it shows, and the figures beside it."""

import base64
import contextlib
import functools
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fedreg.errors import InputError
from fedreg.printing import printable
from fedreg.report import paper_table
from fedreg.report.comparison import Column, Comparison, Report, View, report_of
from fedreg.report.summary import INTERVALS, TaskSummary
from fedreg.report.tables import Table, agreement_table, costs_apart, tables_of
from fedreg.results.files import SavedResults, has_runs, repeat_command
from fedreg.results.merging import gathered, merged
from fedreg.results.record import Segment, written
from fedreg.saving import write_whole

FILE, FIGURES = "report.html", "figures"
SIGNATURE = b"<title>fedreg"
"""Every release's page starts with this."""
LINE, CHARACTER, GAP = 1120, 8.6, 21
"""In pixels: the page's line, about a character, and the space between two columns."""


def write_page(folders: Mapping[str, SavedResults], out: Path, view: View | None = None) -> Path:
    """Write the page and the figures of some results, and return the page's path."""
    from fedreg.report.figures import NAMES, drawings_of  # A table must not wait for matplotlib.

    runs, studies, sections = merged(folders), gathered(folders), []
    report = report_of(runs, view)
    for comparison in report.comparisons:
        section, stem = _section(comparison, report.is_wide), out / FIGURES / comparison.stem
        drawings = drawings_of(comparison, report.is_wide)
        for name in {*NAMES} - {drawing.name for drawing in drawings}:
            for suffix in ("svg", "pdf"):
                Path(f"{stem}-{name}.{suffix}").unlink(missing_ok=True)
        for drawing in drawings:
            write_whole(Path(f"{stem}-{drawing.name}.svg"), drawing.svg)
            write_whole(Path(f"{stem}-{drawing.name}.pdf"), drawing.pdf)
        samples = [each for column in comparison.columns for each in _samples(column)]
        sections.append(section | {"drawings": drawings, "samples": samples})
    trials = [trial for each in studies.values() for trial in each.trials]
    page = _template("page.html").render(
        sections=sections,
        folders=studies,
        homes={name: os.path.relpath(each.directory, out) for name, each in studies.items()},
        runtimes={name: _runtimes(each) for name, each in studies.items()},
        failures=[run for run in runs if run["status"] in ("failed", "diverged")],
        failed_trials=[run for run in trials if run["status"] in ("failed", "diverged")],
    )
    write_whole(out / FILE, printable(page.expandtabs(4)).encode())
    return out / FILE


def _section(comparison: Comparison, is_wide: bool) -> dict[str, Any]:
    """Return the tables that a comparison opens with, its notes, and the folded tables by title."""
    summary, later = comparison.columns[0].summary, list[Table]()
    if is_wide:
        first, *rest = paper_table.tables_of(comparison)
        tables, later, notes = [*_fitted([first])], [*_fitted(rest)], comparison.notes
        title = ", ".join(dict.fromkeys(each.summary.task for each in comparison.columns))
        heading, details = "", {}
        for column in comparison.columns:
            first, *rest = _long_tables(column.summary)
            name = f"More on {column.title or title}: {column.summary.score_name} and costs"
            details[name] = [first._replace(remark=f"{column.summary.heading}. {INTERVALS}"), *rest]
    else:
        first, *rest = _long_tables(summary)
        title, heading = summary.task, summary.heading[len(summary.task) + 2 :]
        is_mean = INTERVALS in summary.notes
        tables, notes = [first._replace(remark=INTERVALS * is_mean)], summary.notes
        details = {"More tables": rest} if rest else {}
    found = {"title": title, "heading": heading, "tables": tables, "details": details}
    return found | {"stem": comparison.stem, "notes": notes, "later": later}


def _long_tables(summary: TaskSummary) -> list[Table]:
    main, *others = *tables_of(summary, with_trials=True), agreement_table(summary)
    mains = [main] if sum(_widths(main)) <= LINE else costs_apart(summary, main)
    return [*mains, *_fitted(each for each in others if each.body)]


def _fitted(tables: Iterable[Table]) -> Iterator[Table]:
    for table in tables:
        for place, piece in enumerate(table.pieces(_widths(table), LINE)):
            yield piece._replace(remark="") if place else piece


def _widths(table: Table) -> list[float]:
    """A text wraps, and so does a heading."""
    columns = zip(table.is_text, table.headings, *table.body, strict=True)
    lengths = (
        min(max(map(len, [*heading.split(), *cells])), 24 if is_text else 100)
        for is_text, heading, *cells in columns
    )
    return [CHARACTER * each + GAP for each in lengths]


def get_ready() -> None:
    """Load what `write_page` needs, for a caller that would otherwise be waiting."""
    from fedreg.report.drawing import warm_up

    warm_up()
    _template("page.html")


def require_own_page(out: Path) -> None:
    """Refuse a folder in which `write_page` would replace what fedreg didn't write."""

    page = out / FILE
    if page.is_file() and SIGNATURE in page.read_bytes()[:2000]:
        return
    figures = [] if has_runs(out) else sorted((out / FIGURES).glob("*-*.[sp][vd][gf]"))
    if figures:
        from fedreg.report.figures import NAMES  # A table must not wait for matplotlib.

        figures = [each for each in figures if each.stem.rpartition("-")[2] in NAMES]
    for file in filter(Path.is_file, (page, *figures)):
        raise InputError(f"fedreg didn't write {file}. Choose another --out, or add --force.")


def write_own_page(results: SavedResults) -> None:
    """Write the page and the figures of some results into their own folder."""
    write_page({str(results.directory): results}, results.directory)


def as_fragment(report: Report) -> str:
    """Return the tables and the notes, for a notebook to show."""
    sections = [_section(each, report.is_wide) for each in report.comparisons]
    return printable(_template("notebook.html").render(sections=sections))


@functools.cache
def _template(name: str) -> Any:
    import jinja2  # It is slow to import, and only a page needs it.

    engine = jinja2.Environment(
        loader=jinja2.PackageLoader("fedreg.report.formats", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    engine.filters["embedded"] = lambda content: base64.b64encode(content).decode()
    engine.filters["written"], engine.filters["quoted"] = written, shlex.quote
    engine.globals["repeat_command"] = repeat_command
    return engine.get_template(name)


def _samples(column: Column) -> Iterator[tuple[str, bytes]]:
    """Yield the picture of each row's first seed that has one."""
    for label, line in zip(column.summary.labels, column.summary.rows, strict=True):
        for run in [run for run in line.group.runs if run["picture"]][:1]:
            home = Path(run["home"]).resolve()
            path = (home / str(run["picture"])).resolve()
            with contextlib.suppress(OSError):  # results.json may have travelled alone.
                if path.is_relative_to(home) and path.suffix == ".png":
                    name = f"{label} {column.title}".strip()
                    yield f"{name} on {run['backend']}, seed {run['seed']}", path.read_bytes()


def _runtimes(results: SavedResults) -> list[tuple[str, str]]:
    def described(segment: Segment) -> str:
        versions = ", ".join(f"{name} {version}" for name, version in segment["versions"].items())
        device = f"{segment['device_name']}, {segment['precision']}"
        threads = f"{segment['execution']}, {segment['threads']} thread(s)"
        return (
            f"{versions}; {device}; {threads}; {segment['processor']}, {segment['cores']} core(s)"
        )

    found = ((run["backend"], described(s)) for run in results.runs for s in run["stints"])
    read = (run for run in results.runs if run["data"])
    data = (("data", f"{run['task']}, hash {run['data']['source_sha256'][:16]}") for run in read)
    return list(dict.fromkeys([*found, *data]))
