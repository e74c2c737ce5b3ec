"""`fedreg list`."""

import json
from typing import Annotated, Any

import typer

from fedreg.cli.shared import Plugins, columns, console
from fedreg.errors import InputError
from fedreg.protocol.roles import part_kinds
from fedreg.registry import catalog
from fedreg.registry.catalog import Catalog
from fedreg.registry.registration import words


def command(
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
        rows = [[each["name"], _about(each)] for each in listing[f"{kind}s"]]
        screen.print("", columns([words(kind), ""], rows))
    rows = [
        [p["name"], f"{p['package']} {p['version']}", f"failed: {p['error']}" if p["error"] else ""]
        for p in listing["plugins"]
    ]
    screen.print("", columns(["plugin", "package", ""], rows))


def _listing(known: Catalog) -> dict[str, list[dict[str, Any]]]:
    kinds = ("algorithm", "backend", *part_kinds())
    listing = {f"{k}s": [_describe(known, k, name) for name in known.names(k)] for k in kinds}
    listing["plugins"] = [
        {"name": p.name, "package": p.package, "version": p.version, "error": p.error}
        for p in known.plugins
    ]
    return listing


def _describe(known: Catalog, kind: str, name: str) -> dict[str, Any]:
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
