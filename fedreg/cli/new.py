"""`fedreg new`."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from fedreg import template


def command(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name of the new algorithm.")],
    part: Annotated[
        str, typer.Option(metavar="|".join(template.PARTS), help="The part to start from.")
    ] = "aggregator",
) -> None:
    """Make the folder NAME, with a plugin package that installs and passes its checks."""
    source = template.create(name, part, Path(name))
    print(f"Your part is in {source}. Next:\n")
    print(textwrap.indent(template.commands(name, f"./{name}"), "    "))
