"""Serializing a plugin for a worker, which loads only the plugins that its runs use."""

import base64
import contextlib
import hashlib
import io
import json
import pickle
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from fedreg.errors import InputError
from fedreg.registry import code_hashes, discovery, own_modules, single_file
from fedreg.registry.discovery import Plugin
from fedreg.registry.registration import FUNCTIONS, words

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def pack(plugin: Plugin) -> Mapping[str, str]:
    """Return JSON from which `unpack` loads the plugin. Its `code` is a hash of the source."""
    if plugin.origin is not None:
        return {**plugin.origin, "code": _code_of(plugin)}
    with contextlib.ExitStack() as stack:
        # The module that registered a part goes by value too: importing it could start a study.
        module = sys.modules.get(plugin.name)
        if module and plugin.name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            content = cloudpickle.dumps(plugin)
            code = _code_in_memory(plugin)
        except Exception as error:
            ((kind, (entry,)),) = plugin.entries.items()
            raise InputError(
                f"The {words(kind)} {entry.name!r} can't be sent to a worker process: {error}. "
                "Make what it uses inside its methods, or put it in a file for plugins=[...]."
            ) from error
    folders = json.dumps([str(Path(folder).resolve()) for folder in sys.path])
    pickled = base64.b64encode(content).decode()
    return {"pickle": pickled, "path": folders, "code": code, "python": _PYTHON}


def _code_of(plugin: Plugin) -> str:
    module = (plugin.origin or {}).get("module")
    if plugin.is_built_in:
        return ""  # `code_hashes.of_fedreg` covers it.
    return f"{plugin.version} {code_hashes.of_package(module)}" if module else plugin.version


def _code_in_memory(plugin: Plugin) -> str:
    """Hash the values and the code that a plugin's pickle holds. Workers hash what it imports."""
    by_value = {"__main__", *cloudpickle.list_registry_pickle_by_value()}

    class Hashing(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            # cloudpickle gives each of these that it copies a random id, so they are spelt out.
            if isinstance(value, TypeVar):
                return str, (value.__name__,)
            if isinstance(value, type) and _is_copied(value, by_value):
                body = {k: v for k, v in vars(value).items() if k != "_abc_impl"}
                return list, ([value.__qualname__, value.__bases__],), body
            return super().reducer_override(value)

    content = io.BytesIO()
    Hashing(content).dump(plugin)
    return hashlib.sha256(content.getvalue()).hexdigest()


def _is_copied(cls: type, by_value: set[str]) -> bool:
    """Return whether a class is of a package that is pickled by value, or can't be imported."""
    home: Any = sys.modules.get(cls.__module__)
    for name in cls.__qualname__.split("."):
        home = getattr(home, name, None)
    is_compiled = cls.__module__ == "builtins"
    is_by_value = any(f"{cls.__module__}.".startswith(f"{each}.") for each in by_value)
    return is_by_value or (home is not cls and not is_compiled)


def covered(origin: Mapping[str, str]) -> set[tuple[str, str | None]]:
    """Return the paths and hashes of the modules that a plugin's `code` stands for."""
    if "file" in origin:
        folder, texts = Path(origin["file"]).parent, json.loads(origin["beside"])
        return {
            (str(folder / path), hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest())
            for path, text in texts.items()
        }
    files = (
        code_hashes.files_of_package(origin["module"])
        if origin["code"] and "module" in origin
        else ()
    )
    return {(str(file), own_modules.hash_now(file)) for file in files}


def unpack(origin: Mapping[str, str], scratch: Path) -> Plugin:
    """Load a plugin that the parent process packed."""
    plugin: Plugin
    if "pickle" in origin:
        if origin["python"] != _PYTHON:
            raise InputError(
                f"A part that is registered in Python {origin['python']} can't be sent to a worker "
                f"on Python {_PYTHON}. Put it in a file, for plugins=[...]."
            )
        own_modules.watch()
        sys.path += [folder for folder in json.loads(origin["path"]) if folder not in sys.path]
        plugin = pickle.loads(base64.b64decode(origin["pickle"]))
    elif "file" in origin:
        origin = single_file.settled(origin, scratch)
        is_function = origin.keys() & FUNCTIONS
        plugin = (single_file.function_plugin if is_function else single_file.plugin)(origin)
    elif found := discovery.installed(origin["entry_point"], origin["package"]):
        plugin = found[0]
        if _code_of(plugin) != origin["code"]:
            raise InputError(f"The {plugin} has other code for the worker than for the command.")
    else:
        raise InputError(f"The package {origin['package']} is not installed for the worker.")
    if plugin.error:
        raise InputError(f"The {plugin} failed to load in the worker: {plugin.error}")
    return plugin
