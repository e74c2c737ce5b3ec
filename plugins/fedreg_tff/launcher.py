"""Letting TFF's Python import this fedreg and its plugins, but no library around them."""

import importlib.metadata
import importlib.util
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path

from fedreg import InputError
from fedreg_tff import environment


def python(say: Callable[[str], None]) -> str:
    """Return a program that acts as that Python."""
    try:
        interpreter, (links, files) = environment.interpreter(say), _view()
        folder = environment.cache() / f"fedreg-{environment.short_hash(interpreter, links, files)}"
        path = f'{shlex.quote(str(folder))}"${{PYTHONPATH:+:$PYTHONPATH}}"'
        files["python"] = (
            f'#!/bin/sh\nPYTHONPATH={path} exec {shlex.quote(str(interpreter))} "$@"\n'
        )
        if not folder.exists():
            _make(folder, links, files)
    except OSError as error:
        raise InputError(
            f"Can't set TFF up in {environment.cache()}: {error}. FEDREG_CACHE names another place."
        ) from error
    return str(folder / "python")


def _view() -> tuple[dict[str, Path], dict[str, str]]:
    """Return the packages to link to, and the files that declare their entry points."""
    points = sorted(importlib.metadata.entry_points(group="fedreg"), key=lambda each: each.name)
    links, files = {}, {}
    for name in ("fedreg", *(point.module.partition(".")[0] for point in points)):
        if spec := importlib.util.find_spec(name):
            for place in list(spec.submodule_search_locations or [spec.origin or ""])[:1]:
                links[Path(place).name] = Path(place).resolve()
    for point in points:
        if point.dist:
            name, version = point.dist.name, point.dist.version
            info = f"{name.replace('-', '_')}-{version}.dist-info"
            files[f"{info}/METADATA"] = point.dist.read_text("METADATA") or f"Name: {name}\n"
            listed = files.get(f"{info}/entry_points.txt", "[fedreg]\n")
            files[f"{info}/entry_points.txt"] = f"{listed}{point.name} = {point.value}\n"
    return links, files


def _make(folder: Path, links: dict[str, Path], files: dict[str, str]) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        new = Path(temporary, "new")
        for name, text in files.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).write_text(text)
        for name, target in links.items():
            (new / name).symlink_to(target)
        (new / "python").chmod(0o755)
        try:
            new.rename(folder)
        except OSError:
            if not folder.exists():  # If it does, another command was quicker.
                raise
