"""`fedreg show`."""

import inspect
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from fedreg.cli.shared import Plugins, columns, console
from fedreg.config.resolve import choose_task, resolve
from fedreg.config.run_config import PartConfig
from fedreg.errors import InputError, suggest
from fedreg.printing import printable
from fedreg.protocol.options import plain
from fedreg.registry import catalog
from fedreg.registry.catalog import Catalog
from fedreg.registry.registration import kinds, words


def command(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A name from fedreg list.")],
    plugins: Plugins = None,
) -> None:
    """Describe an algorithm, task, model or other part, with its options and their defaults."""
    known = catalog.load(plugins or ())
    named = [kind for kind in kinds() if name in known.names(kind)]
    if not named:
        hint = suggest(name, [each for kind in kinds() for each in known.names(kind)])
        raise InputError(f"Unknown name {name!r}. {hint}{known.failures()}")
    pieces = [piece for kind in named for piece in _describe(known, kind, name)]
    screen = console()
    for piece in pieces:
        screen.print(piece)


def _describe(known: Catalog, kind: str, name: str) -> Iterator[RenderableType]:
    forms = known.forms(kind, name)
    sources = ", ".join(str(form.plugin) for form in forms)
    yield Text.assemble((printable(name), "bold"), printable(f": {words(kind)}, from {sources}"))
    if note := known.namesake_note(kind, name):
        yield note
    if kind == "algorithm":
        yield from _algorithm(known, name)
    elif kind == "backend":
        yield known.missing(name) or "It is installed."
    else:
        declaration = forms[0].declaration()
        yield inspect.cleandoc(declaration.__doc__ or "")
        yield from _options(PartConfig(name, forms[0]))
        if kind == "task":
            tuned = ", ".join(
                f"{key}={spelt(value)}" for key, value in declaration.defaults.items()
            )
            yield f"\nIts defaults for other parts: {tuned}"


def _algorithm(known: Catalog, name: str) -> Iterator[RenderableType]:
    recipe = known.recipe(name)
    yield recipe.description
    if recipe.citation:
        yield f"Cite: {recipe.citation}"
    yield f"Back ends: {', '.join(known.backends_of(recipe))}"
    yield f"The defaults are those on the task {recipe.task}. --set ROLE=NAME swaps a part."
    task = choose_task(known, recipe.task)
    config = resolve(known, recipe, None, task, {}, for_bench=True).config
    for role, part in config.parts.items():
        title = role if part.name == role else f"{role}={part.name}"
        summary = (part.declaration.__doc__ or "").partition("\n")[0]
        yield Text.assemble("\n", (printable(title), "bold"), printable(f"  {summary}"))
        yield from _options(part)


def _options(part: PartConfig) -> Iterator[RenderableType]:
    rows = [
        [name, spelt(part.value(name)), f"{option.help} Takes {option.expects}.".strip()]
        for name, option in part.options.items()
    ]
    if rows:
        yield Padding(columns(["option", "default", ""], rows), (0, 0, 0, 2), expand=False)


def spelt(value: Any) -> str:
    """Return an option's value as `--set` takes it."""
    return str(value).lower() if value is None or isinstance(value, bool) else str(plain(value))
