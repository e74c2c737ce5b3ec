"""Single-file plugins: `--plugin FILE.py`, and `FILE.py:FUNCTION` for one function.

A file and the modules beside it that it imports are read once, and workers run that text. So they
need no shared file system, and an edit during a study changes nothing.
"""

import contextlib
import functools
import hashlib
import importlib.util
import io
import json
import pkgutil
import symtable
import sys
import tokenize
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from fedreg.engine.blame import FILES
from fedreg.errors import InputError, suggest
from fedreg.hookspecs import Entry
from fedreg.registry import code_hashes, own_modules, registration
from fedreg.registry.discovery import Plugin, cause_of, loaded
from fedreg.registry.model_function import deferred
from fedreg.registry.registration import FUNCTIONS, Registration
from fedreg.registry.training_functions import defaults_in, loop_of, loss_of

Origin = Mapping[str, str]
_folders: set[Path] = set()
_imported: dict[str, str] = {}
"""By path, the text that each neighbour had when a file last ran."""


def read(path: Path) -> dict[str, str]:
    """Return a file's origin, which holds its text."""
    full = path.expanduser()
    if full.is_dir():
        raise InputError(f"{path} is a folder. Name a .py file, or install the package with pip.")
    if not full.exists():
        raise InputError(f"{path}: no such file.")
    if full.suffix != ".py":
        raise InputError(f"{path} must be a Python file, with a name that ends in .py.")
    try:
        source = importlib.util.decode_source(full.read_bytes())
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    except (SyntaxError, UnicodeError) as error:
        raise InputError(f"Can't read {path}: {error}. Save it as UTF-8.") from error
    neighbours = json.dumps(code_hashes.neighbours(full.resolve().parent, source), sort_keys=True)
    return {"file": str(full.resolve()), "shown": str(path), "source": source, "beside": neighbours}


def files_of(origin: Origin) -> dict[str, bytes]:
    """Return the modules beside a file, and the file in the encoding that it declares."""
    encoding, _ = tokenize.detect_encoding(io.BytesIO(origin["source"].encode()).readline)
    beside = {
        k: v.encode(errors="surrogateescape") for k, v in json.loads(origin["beside"]).items()
    }
    return {**beside, Path(origin["file"]).name: origin["source"].encode(encoding)}


def settled(origin: Origin, scratch: Path) -> Origin:
    """Return an origin for a worker: with a copy of its neighbours, if they aren't as they were."""
    modules = json.loads(origin["beside"])
    if code_hashes.holds(Path(origin["file"]).parent, modules):
        return origin
    folder = scratch / _digest(str(Path(origin["file"]).parent))
    for path, text in modules.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text.encode(errors="surrogateescape"))
    importlib.invalidate_caches()
    return {**origin, "folder": str(folder)}


@contextlib.contextmanager
def isolated(origin: Origin, scratch: Path) -> Iterator[Origin]:
    """Yield an origin whose neighbours are as they were, whatever this process has imported."""
    origin = settled(origin, scratch)
    tops = {Path(path).parts[0].removesuffix(".py") for path in json.loads(origin["beside"])}

    def taken_out() -> dict[str, ModuleType]:
        return {n: sys.modules.pop(n) for n in list(sys.modules) if n.partition(".")[0] in tops}

    modules, paths, folders = taken_out(), list(sys.path), set(_folders)
    sys.path[:0] = [origin.get("folder") or str(Path(origin["file"]).parent)] if tops else []
    try:
        yield origin
    finally:
        taken_out()
        sys.modules.update(modules)
        sys.path[:] = paths
        _folders.intersection_update(folders)


def plugin(origin: Origin) -> Plugin:
    """Run a file, and return what it registers."""
    return loaded(_blank(origin), lambda: _run(origin))


def names_a_function(name: str) -> bool:
    """Return whether an option's value is meant as `FILE.py:FUNCTION`."""
    return name.endswith(".py") or ".py:" in name


def read_function(option: str, name: str) -> dict[str, str]:
    """Return the origin of `FILE.py:FUNCTION`, after the checks that don't run the file."""
    file, _, function = (f"{name}:" if name.endswith(".py") else name).rpartition(":")
    origin = read(Path(file))
    try:
        symbols = symtable.symtable(origin["source"], file, "exec").get_symbols()
    except (SyntaxError, ValueError) as error:
        raise InputError(f"Can't use {option}={name}: {cause_of(error, None)}") from error
    is_there = any(each.get_name() == function and each.is_local() for each in symbols)
    if not is_there and not (function and "import *" in origin["source"]):
        defined = [each.get_name() for each in symbols if each.is_namespace()]
        raise InputError(
            f"{option}={name} must be FILE.py:FUNCTION, with a function that {file} defines. "
            f"{suggest(function, defined)}"
        )
    return origin | {option: name}


def function_in(origin: Origin, option: str, is_fresh: bool = True) -> Any:
    """Run a file, and return what an option names in it.

    Unless it `is_fresh`, the file's last run will do, whose classes are those of the model.
    """
    module = sys.modules.get(_module_name(origin))
    if is_fresh or getattr(module, "__version_run__", None) != _blank(origin).version:
        module = _run(origin)[0]
    return getattr(module, origin[option].rpartition(":")[2])


def function_plugin(origin: Origin) -> Plugin:
    """Return a plugin with one part, of one of `FUNCTIONS`. The file runs when that is built."""
    (kind,) = origin.keys() & FUNCTIONS
    name = origin[kind].rpartition(":")[2]
    function = functools.partial(function_in, origin, kind, kind == "model")
    part: Any
    if kind == "client_update":
        part = loop_of(name, function, defaults_in(origin["source"], name))
    else:
        part = (deferred if kind == "model" else loss_of)(name, function)
    return replace(_blank(origin), entries={kind: [Entry(origin[kind], part)]})


def _module_name(origin: Origin) -> str:
    # Under its own name, a file such as random.py would replace a real module.
    return f"{FILES}{_digest(origin['file'])}"


def _blank(origin: Origin) -> Plugin:
    version = _digest("\0".join([origin["source"], *json.loads(origin["beside"]).values()]))
    return Plugin(Path(origin["file"]).stem, origin["shown"], version, origin)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:12]


def _run(origin: Origin) -> tuple[ModuleType, list[Registration]]:
    own_modules.watch()  # First, or it would record this file too.
    name, file = _module_name(origin), origin["file"]
    module = sys.modules[name] = importlib.util.module_from_spec(ModuleSpec(name, None))
    module.__file__ = file
    folder, beside = Path(origin.get("folder") or Path(file).parent), json.loads(origin["beside"])
    _reach_neighbours(folder, beside)
    _forget_edited(folder, beside)
    arguments, sys.argv = sys.argv, [file]  # A script may parse them.
    try:
        code = compile(origin["source"], file, "exec", dont_inherit=True)
        own_modules.run_unrecorded(code, vars(module))
    finally:
        sys.argv, registrations = arguments, registration.take(name)
    vars(module)["__version_run__"] = _blank(origin).version
    return module, registrations


def _forget_edited(folder: Path, neighbours: Mapping[str, str]) -> None:
    """Have a file's neighbours imported again, unless this process has them just as they are.

    It can't know what text one had that something else imported first, as a notebook may have.
    """
    paths = {str(folder / path): text for path, text in neighbours.items()}
    modules = {
        name: file
        for name, module in list(sys.modules.items())
        if (file := own_modules.file_of(module)) and file in paths
    }
    if any(_imported.get(file) != paths[file] for file in modules.values()):
        for name in modules:
            del sys.modules[name]
    for file in (file for file, text in paths.items() if _imported.get(file, text) != text):
        # Python takes compiled code for current if the file's size and second are the same.
        with contextlib.suppress(OSError):
            Path(importlib.util.cache_from_source(file)).unlink()
    _imported.update(paths)


def _reach_neighbours(folder: Path, neighbours: Mapping[str, str]) -> None:
    """Let a file import its neighbours, unless another file's have taken their names."""
    for other in _folders - {folder}:
        if neighbours and all(_imported.get(str(other / p)) == t for p, t in neighbours.items()):
            continue  # It is a copy, as in a folder of results.
        for name in (each.name for each in pkgutil.iter_modules([str(folder)])):
            taken = getattr(sys.modules.get(name), "__file__", None)
            if taken and Path(taken) in (other / f"{name}.py", other / name / "__init__.py"):
                raise InputError(f"{folder} and {other} both have a module {name}. Rename one.")
    # Last on the path, so that it shadows nothing, but ahead of the other files' folders.
    others = [each for each in sys.path if Path(each) in _folders - {folder}]
    if str(folder) not in sys.path:
        sys.path.insert(sys.path.index(others[0]) if others else len(sys.path), str(folder))
        _folders.add(folder)
