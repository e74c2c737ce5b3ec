"""`fedreg new` and `fedreg check`, for the authors of plugins."""

import contextlib
import os
import sys
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from fedreg import template
from fedreg.cli.shared import (
    Backends,
    Device,
    Names,
    Plugins,
    columns,
    console,
    single_values,
    split,
)


def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name of what is new.")],
    part: Annotated[
        str,
        typer.Option(metavar="KIND", help=f"The part to start from: {', '.join(template.PARTS)}."),
    ] = "aggregator",
) -> None:
    """Make the folder NAME, with a plugin package that installs and passes its checks."""
    source = template.create(name, part, Path(name))
    print(f"Your part is in {source}. Next:\n")
    print(textwrap.indent(template.commands(name, part, f"./{name}"), "    "))


def check(
    target: Annotated[
        str,
        typer.Argument(metavar="NAME|FILE.py", help="A name from fedreg list, or a plugin's file."),
    ],
    backends: Backends = None,
    settings: Annotated[
        Names, typer.Option("--set", metavar="KEY=VALUE", help="An option to check it with.")
    ] = None,
    plugins: Plugins = None,
    device: Device = None,
) -> None:
    """Check that a part, an algorithm or a whole plugin keeps to the protocol, and learns."""
    from fedreg.testing.runner import examine  # Imported here to keep the other commands quick.

    options = single_values(settings or ())
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    screen, failed, passed = console(), 0, 0
    screen.file = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        chosen = backends and split(backends)
        for report in examine(target, chosen, options, plugins or (), device or "auto"):
            results = report.problems.values()
            names = dict.fromkeys(name for each in results for name in each)
            rows = [[name, *(_verdict(each, name) for each in results)] for name in names]
            screen.print(columns([str(report.target), *report.problems], rows))
            for line in (*report.skipped, *report.failures()):
                screen.print(textwrap.fill(line, screen.width, subsequent_indent="  "))
            screen.print()
            failed += sum(bool(problem) for each in results for problem in each.values())
            passed += sum(not problem for each in results for problem in each.values())
    screen.print(f"{passed} passed, {failed} failed.")
    raise typer.Exit(1 if failed else 0)


def _verdict(problems: dict[str, str | None], check: str) -> str:
    return "-" if check not in problems else "FAILED" if problems[check] else "ok"
