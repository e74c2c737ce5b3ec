"""`fedreg report`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fedreg.cli.overwriting import inputs_of, require_harmless, write_own
from fedreg.cli.shared import Force, Names, say, single_values, split, warn
from fedreg.config.core_options import BenchOptions
from fedreg.errors import InputError, suggest
from fedreg.printing import printable
from fedreg.report.comparison import View, report_of
from fedreg.report.formats import TEXT_FORMATS
from fedreg.results import files, merging
from fedreg.results.damage import naming_damage
from fedreg.results.record import SCORING
from fedreg.results.scoring import require_baseline, rescored

SUFFIXES = {".tex": "latex", ".md": "md", ".csv": "csv", ".txt": "text"}
PICTURES = (".pdf", ".svg", ".png")
MERGED = Path("fedreg-report")


def command(
    paths: Annotated[
        list[Path],
        Argument(metavar="DIR..", help="Folders of results. Shards and seeds are joined."),
    ],
    format: Annotated[
        str | None,
        Option(metavar="html|md|latex|csv|text", help="Default: html, or by the suffix of --out."),
    ] = None,
    columns: Annotated[
        Names,
        Option(
            metavar="OPTION,..",
            help="A column for each value of these, or of task. none gives the long tables.",
        ),
    ] = None,
    metrics: Annotated[
        Names,
        Option("--metric", metavar="NAME,..", help="Saved metrics to show. Default: the main one."),
    ] = None,
    spread: Annotated[
        str | None,
        Option(metavar="sd|ci", help="The seeds' deviation (default), or the 95% interval."),
    ] = None,
    plot: Annotated[
        str | None, Option(metavar="OPTION", help="Also draw the score against this option.")
    ] = None,
    algorithms: Annotated[
        Names,
        Option(
            "--algorithm", "-a", metavar="NAME,..", help="Show only these algorithms or labels."
        ),
    ] = None,
    settings: Annotated[
        Names, Option("--set", metavar="KEY=VALUE", help="Another score, target or baseline.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="PATH", help="For html a folder (default: DIR, or fedreg-report), else a file."
        ),
    ] = None,
    force: Force = False,
) -> None:
    """Make tables and figures from saved results: report.html, or one file by its suffix."""
    format = _format(format, out)
    view = View(split(columns or ()), split(metrics or ()), spread, plot, split(algorithms or ()))
    if plot and format in TEXT_FORMATS:
        raise InputError("--plot draws a figure. Leave out --format, or give --out a .pdf file.")
    scoring = _scoring(single_values(settings or ()))
    saved = {str(path): merging.load(path, warn) for path in paths}
    with naming_damage(saved):
        folders = {
            name: replace(each, runs=[rescored(run, scoring) for run in each.runs])
            for name, each in saved.items()
        }
        if "baseline" in scoring:
            require_baseline([run for each in folders.values() for run in each.runs])
        if out:
            require_harmless(out, [each for f in saved.values() for each in inputs_of(f)])
        is_own = format == "html" and len(folders) == 1 and paths[0].is_dir()
        try:
            _write(folders, view, format, out or (paths[0] if is_own else None), force)
        except BrokenPipeError:  # As under `| head`.
            raise
        except OSError as error:
            raise InputError(f"Can't write {error.filename}: {error.strerror}.") from error
        for name, each in merging.gathered(folders).items():
            if lacked := merging.missing(each):
                warn(f"in {name}, {lacked}")
            if format in ("html", "text") and (
                line := files.repeat_command(each, str(each.directory))
            ):
                say(f"To repeat the study: {line}")


def _format(asked: str | None, out: Path | None) -> str:
    """Return the format's name, which for a figure is its suffix."""
    suffix = out.suffix.lower() if out and not out.is_dir() else ""
    if not asked and suffix[1:].isalpha() and suffix not in (*SUFFIXES, *PICTURES, ".html"):
        known = ", ".join([*SUFFIXES, *PICTURES])
        raise InputError(f"{suffix} is no format's suffix: use {known}, or --format.")
    if asked and asked not in ("html", *TEXT_FORMATS):
        raise InputError(f"Unknown format {asked!r}. {suggest(asked, ['html', *TEXT_FORMATS])}")
    format = asked or SUFFIXES.get(suffix, suffix if suffix in PICTURES else "html")
    if format == "html" and suffix == ".html":
        raise InputError("For html, --out is a folder, which gets report.html and the figures.")
    return format


def _write(
    folders: Mapping[str, files.SavedResults],
    view: View,
    format: str,
    out: Path | None,
    force: bool,
) -> None:
    if format == "html":
        from fedreg.report.formats.html import require_own_page, write_page

        if not force:
            require_own_page(out or MERGED)
        print(printable(f"Report: {write_page(folders, out or MERGED, view)}"))
        return
    report = report_of(merging.merged(folders), view)
    if out and format in PICTURES:
        from fedreg.report.figures import lone_figure

        if len(report.comparisons) != 1:
            raise InputError(
                "A figure holds one comparison. For several tasks, add --columns task."
            )
        write_own(out, lone_figure(report.comparisons[0], report.is_wide, format), force)
    elif out:
        write_own(out, f"{TEXT_FORMATS[format](report)}\n".encode(), force)
    else:
        print(TEXT_FORMATS[format](report))


def _scoring(settings: Mapping[str, Any]) -> dict[str, Any]:
    if others := sorted(settings.keys() - SCORING):
        raise InputError(
            f"Saved results can't take another {others[0]}, only {', '.join(SCORING)}."
        )
    options = BenchOptions(**settings)
    return {key: getattr(options, key) for key in settings}
