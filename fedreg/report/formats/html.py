"""report.html, which holds all that it shows, and the figures beside it."""

import base64
import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedreg.errors import InputError
from fedreg.printing import printable
from fedreg.report.summary import TaskSummary, summaries_of
from fedreg.report.tables import agreement_table, tables_of
from fedreg.results.files import SavedResults, has_runs, merged
from fedreg.results.record import Segment, written
from fedreg.saving import write_whole

FILE, FIGURES = "report.html", "figures"
SIGNATURE = b"<title>fedreg"
"""Every release's page starts with this."""


def write_page(folders: Mapping[str, SavedResults], out: Path) -> Path:
    """Write the page and the figures of some results, and return the page's path."""
    from fedreg.report.figures import NAMES, drawings_of  # A table must not wait for matplotlib.

    runs, sections = merged(folders), []
    for summary in summaries_of(runs):
        drawings = drawings_of(summary)
        for name in {*NAMES} - {drawing.name for drawing in drawings}:
            for suffix in ("svg", "pdf"):
                (out / FIGURES / f"{summary.stem}-{name}.{suffix}").unlink(missing_ok=True)
        for drawing in drawings:
            write_whole(out / FIGURES / f"{summary.stem}-{drawing.name}.svg", drawing.svg)
            write_whole(out / FIGURES / f"{summary.stem}-{drawing.name}.pdf", drawing.pdf)
        tables = [*tables_of(summary, with_trials=True), agreement_table(summary)]
        sections.append(
            {
                "summary": summary,
                "tables": [table for table in tables if table.body],
                "drawings": drawings,
                "samples": list(_samples(summary)),
            }
        )
    trials = [trial for each in folders.values() for trial in each.trials]
    page = _template("page.html").render(
        sections=sections,
        folders=folders,
        runtimes={name: _runtimes(each) for name, each in folders.items()},
        failures=[run for run in runs if run["status"] in ("failed", "diverged")],
        failed_trials=[run for run in trials if run["status"] in ("failed", "diverged")],
    )
    write_whole(out / FILE, printable(page.expandtabs(4)).encode())
    return out / FILE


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


def as_fragment(summaries: Sequence[TaskSummary]) -> str:
    """Return the tables and the notes, for a notebook to show."""
    sections = [{"summary": each, "tables": tables_of(each)} for each in summaries]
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
    engine.filters["written"] = written
    return engine.get_template(name)


def _samples(summary: TaskSummary) -> Iterator[tuple[str, bytes]]:
    """Yield the picture of each row's first seed that has one."""
    for label, line in zip(summary.labels, summary.rows, strict=True):
        for run in [run for run in line.group.runs if run["picture"]][:1]:
            home = Path(run["home"]).resolve()
            path = (home / str(run["picture"])).resolve()
            with contextlib.suppress(OSError):  # results.json may have travelled alone.
                if path.is_relative_to(home) and path.suffix == ".png":
                    yield f"{label} on {run['backend']}, seed {run['seed']}", path.read_bytes()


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
