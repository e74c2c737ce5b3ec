"""`fedreg report`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fedreg.cli.overwriting import inputs_of, require_harmless, write_own
from fedreg.cli.shared import Force, Names, single_values, warn
from fedreg.config.core_options import BenchOptions
from fedreg.errors import InputError, suggest
from fedreg.printing import printable
from fedreg.report.formats import TEXT_FORMATS
from fedreg.report.summary import summaries_of
from fedreg.results import files
from fedreg.results.files import naming_damage
from fedreg.results.record import SCORING
from fedreg.results.scoring import require_baseline, rescored

SUFFIXES = {".tex": "latex", ".md": "md", ".csv": "csv", ".txt": "text"}
MERGED = Path("fedreg-report")


def command(
    paths: Annotated[
        list[Path], Argument(metavar="DIR..", help="Folders of results. Several are merged.")
    ],
    format: Annotated[
        str | None,
        Option(metavar="html|md|latex|csv|text", help="Default: html, or by the suffix of --out."),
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
    """Rebuild report.html and the figures, or print the tables, from saved results."""
    suffix = out.suffix.lower() if out and not out.is_dir() else ""
    if not format and suffix[1:].isalpha() and suffix not in (*SUFFIXES, ".html"):
        raise InputError(f"{suffix} is no format's suffix: use {', '.join(SUFFIXES)}, or --format.")
    format = format or SUFFIXES.get(suffix, "html")
    if format == "html" and suffix == ".html":
        raise InputError("For html, --out is a folder, which gets report.html and the figures.")
    if format not in ("html", *TEXT_FORMATS):
        raise InputError(f"Unknown format {format!r}. {suggest(format, ['html', *TEXT_FORMATS])}")
    scoring = _scoring(single_values(settings or ()))
    saved = {str(path): files.load(path, warn) for path in paths}
    with naming_damage(saved):
        folders = {
            name: replace(each, runs=[rescored(run, scoring) for run in each.runs])
            for name, each in saved.items()
        }
        if "baseline" in scoring:
            require_baseline(files.merged(folders))
        if out:
            require_harmless(out, [each for f in saved.values() for each in inputs_of(f)])
        is_own = format == "html" and len(folders) == 1 and paths[0].is_dir()
        _write(folders, format, out or (paths[0] if is_own else None), force)


def _write(
    folders: Mapping[str, files.SavedResults], format: str, out: Path | None, force: bool
) -> None:
    try:
        if format == "html":
            from fedreg.report.formats.html import require_own_page, write_page

            if not force:
                require_own_page(out or MERGED)
            print(printable(f"Report: {write_page(folders, out or MERGED)}"))
            return
        text = TEXT_FORMATS[format](summaries_of(files.merged(folders)))
        if out:
            write_own(out, f"{text}\n".encode(), force)
    except OSError as error:
        raise InputError(f"Can't write {error.filename}: {error.strerror}.") from error
    for name, each in folders.items():
        if len(each.runs) < each.planned:
            warn(f"{name} has {len(each.runs)} of its {each.planned} runs.")
    if not out:
        print(text)


def _scoring(settings: Mapping[str, Any]) -> dict[str, Any]:
    if others := sorted(settings.keys() - SCORING):
        raise InputError(
            f"Saved results can't take another {others[0]}, only {', '.join(SCORING)}."
        )
    options = BenchOptions(**settings)
    return {key: getattr(options, key) for key in settings}
