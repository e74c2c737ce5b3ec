"""What a run depends on beyond its plugins' source: the user's modules, files and libraries.

A module is hashed as it starts to run, however it is loaded, and a file as it is opened. So a later
edit can't pass for either.
"""

import contextlib
import functools
import importlib.metadata
import importlib.util
import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType
from typing import Any

from fedreg.registry.code_hashes import BUILT_IN, INSTALLED, hash_of
from fedreg.saving import sha256_of

MIXED = "several versions"
"""In place of the hash of a file that ran with more than one content. No file has this hash."""

LIBRARY = "library "
"""In place of a path, this stands before a library's name. Its version is its hash."""
_NO_FILES = ("/proc", "/sys", "/dev")
_plugins: set[str] = set()
_hashing = threading.local()
_loaded: dict[tuple[str, str], None] = {}
_unrecorded: list[CodeType] = []


@functools.cache
def watch() -> None:
    """Record the modules that are loaded already, and from now on each that runs."""
    _folders_of_others()
    for name, module in list(sys.modules.items()):
        if name != "__main__" and (file := file_of(module)):
            _record(file)
    sys.addaudithook(_on_event)


def watch_package(name: str) -> None:
    """Also record the files that an installed plugin opens."""
    _plugins.add(name.partition(".")[0])


def libraries() -> list[str]:
    """Return the installed packages that this process has imported."""
    tops = {name.partition(".")[0] for name in list(sys.modules)} - {"fedreg", *BUILT_IN}
    tops -= sys.stdlib_module_names
    return [LIBRARY + name for name in sorted(tops) if name.isidentifier() and name[0] != "_"]


def imported() -> list[str]:
    """Return the installed distributions that this process has imported, as `NAME==VERSION`."""
    owners = _owners(_installed())
    files = (file_of(module) for module in list(sys.modules.values()))
    return sorted(map(_pinned, {owners[file] for file in files if file in owners}))


@functools.lru_cache(maxsize=1)
def _owners(installed: frozenset[Path]) -> dict[str, Path]:
    """Return the folder of metadata that lists each top module. `_providers` is far slower."""
    return {
        os.path.normpath(folder.parent.absolute() / file): folder
        for folder in installed
        for line in (importlib.metadata.Distribution.at(folder).read_text("RECORD") or "").split()
        if (file := line.partition(",")[0]).endswith("/__init__.py") or "/" not in file
    }


@functools.cache
def _pinned(folder: Path) -> str:
    metadata = importlib.metadata.Distribution.at(folder).metadata
    return f"{metadata['Name']}=={metadata['Version']}"


def file_of(module: object) -> str | None:
    """Return the file of something in `sys.modules`, which may be lazy or only pose as a module."""
    is_module = issubclass(type(module), type(sys))
    scope = object.__getattribute__(module, "__dict__") if is_module else {}
    return file if isinstance(file := scope.get("__file__"), str) else None


@functools.cache
def version_of(module: str) -> str:
    """Return the version of whatever provides a top-level module, or nothing."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(module)
    providers = _providers(_installed()).get(module, ())
    return " ".join(sorted(map(importlib.metadata.version, providers)))


@functools.cache
def _installed() -> frozenset[Path]:
    """Return the folders of all packages' metadata, whose names change with their versions."""
    return frozenset(each for folder in sys.path for each in Path(folder).glob("*-info"))


@functools.lru_cache(maxsize=4)
def _providers(installed: frozenset[Path]) -> Mapping[str, list[str]]:
    """This takes half a second, so it is found again only if other packages are installed."""
    return importlib.metadata.packages_distributions()


def forget_versions() -> None:
    """A library may have been upgraded since this process's last study."""
    version_of.cache_clear()
    _installed.cache_clear()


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
    """Return the SHA-256 of a file, or of all in a folder, as it is now, if it can be read."""
    if str(path).startswith(LIBRARY):
        return version_of(str(path).removeprefix(LIBRARY))
    with unwatched(), contextlib.suppress(OSError, ValueError):
        if not Path(path).is_dir():
            return sha256_of(Path(path)) if Path(path).is_file() else None
        files = sorted(file for file in Path(path).rglob("*") if file.is_file())
        return hash_of([(str(file.relative_to(path)), sha256_of(file)) for file in files])
    return None


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Record no file that is opened in a block, since its content is hashed in another way."""
    before, _hashing.is_on = getattr(_hashing, "is_on", False), True
    try:
        yield
    finally:
        _hashing.is_on = before


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "exec":
        code = arguments[0]
        if isinstance(code, CodeType) and not any(code is each for each in _unrecorded):
            _record(code.co_filename)
    elif event == "import" and isinstance(arguments[1], str):  # A compiled extension's file.
        _record(arguments[1])
    elif event == "open" and isinstance(path := arguments[0], str | bytes | os.PathLike):
        is_read = not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if is_read and not getattr(_hashing, "is_on", False) and _is_for_a_plugin():
            file = os.fsdecode(path)
            if not file.startswith(_NO_FILES) and not file.endswith(".py"):
                _record(file)


def _is_for_a_plugin() -> bool:
    """Return whether a third party's code is calling, other than to load code from a cache."""
    for frame, _ in traceback.walk_stack(sys._getframe(2)):
        file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        if "importlib" in file or module.endswith(".compilation_cache"):
            return False
        if module.partition(".")[0] in _plugins or _is_users(file):
            return True
        if module == __name__ or module.startswith("fedreg.harness."):
            return False
    return False


@functools.cache
def _is_users(file: str) -> bool:
    if file.startswith("<") or INSTALLED & set(Path(os.path.normpath(file)).parts):
        return False
    real = Path(os.path.realpath(file))
    return not (INSTALLED & set(real.parts) or any(map(real.is_relative_to, _folders_of_others())))


def _record(file: str) -> None:
    if not _is_users.__wrapped__(file):
        return
    # Its links stay in the path, since one may come to lead elsewhere.
    path = Path(file).absolute()
    for each in (path, *path.parents):  # It may lie in a zip file.
        if os.path.isfile(each):  # noqa: PTH113
            if sha256 := hash_now(each):
                _loaded[str(each), sha256] = None
            return


@functools.cache
def _folders_of_others() -> list[Path]:
    """Return the folders of Python's own library and of fedreg, whose code is known otherwise."""
    specs = filter(None, map(importlib.util.find_spec, ("fedreg", *BUILT_IN)))
    ours = [folder for spec in specs for folder in spec.submodule_search_locations or ()]
    return [Path(each).resolve() for each in (sysconfig.get_path("stdlib"), *ours)]
