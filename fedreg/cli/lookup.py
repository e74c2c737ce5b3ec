"""`fedreg list` and `fedreg show`."""

import inspect
import json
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
from fedreg.hookspecs import plural
from fedreg.printing import printable
from fedreg.protocol.options import plain
from fedreg.protocol.roles import part_kinds
from fedreg.registry import catalog
from fedreg.registry.catalog import Catalog
from fedreg.registry.registration import kinds, words


def list_all(
    as_json: Annotated[
        bool,
        typer.Option(
            "--json", help="Print a list for each kind. Each item has a name and an error."
        ),
    ] = False,
    plugins: Plugins = None,
) -> None:
    """List the algorithms, back ends, parts, tasks and plugins that are installed."""
    listing = _listing(catalog.load(plugins or (), strict=False))
    if as_json:
        print(json.dumps(listing, indent=1))
        return
    screen, backends = console(), listing["backends"]
    headings = ["algorithm", *(backend["name"] for backend in backends), ""]
    rows = [
        [each["name"], *(_support(each, backend) for backend in backends), _about(each)]
        for each in listing["algorithms"]
    ]
    screen.print(columns(headings, rows))
    for backend in backends:
        if backend["error"]:
            screen.print(backend["error"])
    for kind in part_kinds():
        if rows := [[each["name"], _about(each)] for each in listing[plural(kind)]]:
            screen.print("", columns([words(kind), ""], rows))
    rows = [
        [p["name"], f"{p['package']} {p['version']}", f"failed: {p['error']}" if p["error"] else ""]
        for p in listing["plugins"]
    ]
    screen.print("", columns(["plugin", "package", ""], rows))


def _listing(known: Catalog) -> dict[str, list[dict[str, Any]]]:
    kinds = ("algorithm", "backend", *part_kinds())
    listing = {plural(k): [_line(known, k, name) for name in known.names(k)] for k in kinds}
    listing["plugins"] = [
        {"name": p.name, "package": p.package, "version": p.version, "error": p.error}
        for p in known.plugins
    ]
    return listing


def _line(known: Catalog, kind: str, name: str) -> dict[str, Any]:
    """Return a name's line. `error` says why it can't be used; `backends` is None for all."""
    try:
        forms = known.forms(kind, name)
        if kind == "backend":
            return {"name": name, "error": known.missing(name)}
        served = [form.backend for form in forms]
        backends: list[Any] | None = None if None in served else served
        if kind == "algorithm":
            backends = known.backends_of(known.recipe(name))
        return {"name": name, "summary": forms[0].summary, "backends": backends, "error": None}
    except InputError as error:
        return {"name": name, "summary": "", "backends": [], "error": str(error)}


def _support(algorithm: dict[str, Any], backend: dict[str, Any]) -> str:
    if backend["name"] not in algorithm["backends"]:
        return "no"
    return "not installed" if backend["error"] else "yes"


def _about(described: dict[str, Any]) -> str:
    return str(described["error"] or described["summary"])


def show(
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
