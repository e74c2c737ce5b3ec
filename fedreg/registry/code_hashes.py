"""Hashes of source code, which tell whether a saved run is still what the code would give."""

import ast
import contextlib
import hashlib
import importlib.util
import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import fedreg.version

BUILT_IN = tuple(f"fedreg_{name}" for name in "standard jax tf torch tff flower".split())
PRESENTATION = ("cli", "report", "template", "testing")
"""The parts of the core that can't change a run."""
_NOT_OWN = {"__main__", "fedreg", *BUILT_IN, *sys.stdlib_module_names}
INSTALLED = {"site-packages", "dist-packages"}


def hash_of(value: Any) -> str:
    """Return a SHA-256 of something that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def of_fedreg() -> str:
    """Hash the core and the built-in plugins."""
    core = Path(fedreg.version.__file__).parent
    files = [f for f in core.rglob("*.py") if f.relative_to(core).parts[0] not in PRESENTATION]
    return hash_of([_of_files(core, files), *map(of_package, BUILT_IN)])


def of_package(module: str) -> str:
    """Hash the top-level package of an importable module, or a single module and its neighbours."""
    spec = importlib.util.find_spec(module.partition(".")[0])
    if spec is None or spec.submodule_search_locations is None:
        return of_file(Path(spec.origin).resolve()) if spec and spec.origin else ""
    folders = [Path(each) for each in spec.submodule_search_locations]
    return hash_of(sorted({_of_files(folder, folder.rglob("*.py")) for folder in folders}))


def files_of_package(module: str) -> list[Path]:
    """Return the files that `of_package` hashes."""
    spec = importlib.util.find_spec(module.partition(".")[0])
    if spec and spec.submodule_search_locations is not None:
        return [
            file for each in spec.submodule_search_locations for file in Path(each).rglob("*.py")
        ]
    if not spec or not spec.origin:
        return []
    file = Path(spec.origin)
    return [file, *(file.parent / path for path in neighbours(file.parent, text_of(file)))]


def of_file(file: Path) -> str:
    """Hash a module, and the neighbours that it imports."""
    text = text_of(file)
    return hash_of([text, neighbours(file.parent, text)])


def neighbours(folder: Path, source: str) -> dict[str, str]:
    """Return the modules in `folder` that `source` imports, and that those import, by path."""
    found: dict[str, str] = {}
    waiting = [] if folder.name in INSTALLED else [source]
    while waiting:
        for name in imports(waiting.pop()):
            for file in (folder / f"{name}.py", *(folder / name).rglob("*.py")):
                if (path := file.relative_to(folder).as_posix()) not in found and file.is_file():
                    found[path] = text_of(file)
                    waiting.append(found[path])
    return found


def holds(folder: Path, modules: Mapping[str, str]) -> bool:
    """Return whether a folder has these modules, with this text."""
    return all(text_of(folder / path) == text for path, text in modules.items())


def imports(source: str) -> Iterator[str]:
    """Yield the top names that a text imports, other than Python's and fedreg's."""
    with contextlib.suppress(SyntaxError, ValueError):  # Running it will say what is wrong.
        for node in ast.walk(ast.parse(source)):
            names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names = [node.module]
            tops = {name.partition(".")[0] for name in names}
            yield from sorted(tops - _NOT_OWN)


def _of_files(folder: Path, files: Iterable[Path]) -> str:
    return hash_of({file.relative_to(folder).as_posix(): text_of(file) for file in files})


def text_of(file: Path) -> str:
    """Return a file's bytes as text, or nothing if it can't be read."""
    try:
        return file.read_bytes().decode(errors="surrogateescape")
    except OSError:
        return ""


def is_fedregs(code: Any) -> bool:
    """Return whether a class or a function is from the core or from a built-in plugin."""
    return str(getattr(code, "__module__", "")).partition(".")[0] in ("fedreg", *BUILT_IN)


def foreign_classes(cls: type) -> list[type]:
    """Return the third parties' classes among a class and its bases, the most derived first."""
    return [base for base in cls.__mro__[:-1] if not is_fedregs(base)]
