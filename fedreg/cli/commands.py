"""The commands, and what happens around each of them."""

import sys
import warnings
from typing import Annotated

import typer

from fedreg.cli import authoring, bench, data, export, lookup, predict, report
from fedreg.cli.shared import say
from fedreg.errors import InputError, PartError
from fedreg.harness.storage import scratch
from fedreg.printing import printable
from fedreg.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(lookup.list_all)
app.command("show")(lookup.show)
app.command("bench")(bench.command)
app.command("report")(report.command)
app.command("predict")(predict.command)
app.command("export")(export.command)
app.command("data")(data.command)
app.command("new")(authoring.new)
app.command("check")(authoring.check)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fedreg {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    """Look up federated-learning algorithms, and compare them for accuracy and speed."""


def run(arguments: list[str]) -> None:
    """Run a command line, and exit."""
    scratch.sweep()
    # A library's warning may quote the user's text, as matplotlib's of a missing glyph does.
    plain = warnings.formatwarning
    warnings.formatwarning = lambda *given, **named: printable(plain(*given, **named))
    try:
        app(arguments, prog_name="fedreg", obj=arguments)
    except (InputError, PartError) as error:
        say(f"Error: {error}")
        sys.exit(2)
    finally:
        warnings.formatwarning = plain
