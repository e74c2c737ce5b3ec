"""`fedreg new`."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from fedreg import template


def command(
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
