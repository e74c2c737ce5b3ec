"""The user's own modules that this process has run: all from outside the installed packages.

Each is hashed as it starts to run, however it is loaded, so a later edit can't pass for it.
"""

import functools
import hashlib
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import CodeType
from typing import Any

from fedreg.registry.code_hashes import BUILT_IN, INSTALLED

MIXED = "several versions"
"""In place of the hash of a file that ran with more than one content. No file has this hash."""

_loaded: list[tuple[str, str]] = []
_unrecorded: list[CodeType] = []


@functools.cache
def watch() -> None:
    """Record the modules that are loaded already, and from now on each that runs."""
    _folders_of_others()
    for name, module in list(sys.modules.items()):
        # Asking a lazy module for an attribute would import it.
        scope = object.__getattribute__(module, "__dict__") if isinstance(module, type(sys)) else {}
        if name != "__main__" and isinstance(file := scope.get("__file__"), str):
            _record(file)
    sys.addaudithook(_on_event)


def run_unrecorded(code: CodeType, scope: dict[str, Any]) -> None:
    """Run a module from text that was read, and hashed, before. Its file may differ by now."""
    _unrecorded.append(code)
    try:
        exec(code, scope)
    finally:
        _unrecorded.pop()


def loaded() -> list[tuple[str, str]]:
    """Return the path and hash of each, in the order in which they ran."""
    return list(_loaded)


def joined(modules: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return one hash for each path."""
    found: dict[str, str] = {}
    for path, sha256 in modules:
        found[path] = sha256 if found.get(path, sha256) == sha256 else MIXED
    return found


def hash_now(path: str | Path) -> str | None:
    """Return the SHA-256 of a file as it is now, if it can be read."""
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except (OSError, ValueError):
        return None


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "exec":
        code = arguments[0]
        if isinstance(code, CodeType) and not any(code is each for each in _unrecorded):
            _record(code.co_filename)
    elif event == "import" and isinstance(arguments[1], str):  # A compiled extension's file.
        _record(arguments[1])


def _record(file: str) -> None:
    if file.startswith("<") or INSTALLED & set(Path(os.path.normpath(file)).parts):
        return
    real = Path(os.path.realpath(file))
    if INSTALLED & set(real.parts) or any(map(real.is_relative_to, _folders_of_others())):
        return
    # Its links stay in the path, since one may come to lead elsewhere.
    path = Path(file).absolute()
    for each in (path, *path.parents):  # It may lie in a zip file.
        if sha256 := hash_now(each):
            _loaded.append((str(each), sha256))
            return


@functools.cache
def _folders_of_others() -> list[Path]:
    """Return the folders of Python's own library and of fedreg, whose code is known otherwise."""
    specs = filter(None, map(importlib.util.find_spec, ("fedreg", *BUILT_IN)))
    ours = [folder for spec in specs for folder in spec.submodule_search_locations or ()]
    return [Path(each).resolve() for each in (sysconfig.get_path("stdlib"), *ours)]
