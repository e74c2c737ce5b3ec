"""Describing the public interface as JSON. `surface.json` is what this gave for release 1."""

import dataclasses
import enum
import importlib
import inspect

import typer

from fedreg.cli import app

MODULES = "fedreg fedreg.protocol fedreg.tree fedreg.testing fedreg.data fedreg.engine"
MODULES = [*MODULES.split(), "fedreg_standard"]
MADE_BY_FEDREG = ("Algorithm", "Process", "Program")
"""No program calls their constructors, whose arguments are private."""


def parameters(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else default(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def default(value):
    return repr(value) if isinstance(value, str | int | float | tuple | None) else "an object"


def described(name, thing):
    if inspect.isfunction(thing):
        return {"parameters": parameters(thing)}
    if not inspect.isclass(thing) or not thing.__module__.startswith("fedreg"):
        return {}
    if issubclass(thing, enum.Enum):
        return {"fields": [[each.name, each.value] for each in thing]}
    ours = [base for base in thing.__mro__ if base.__module__.startswith("fedreg")]
    members = {n: v for base in reversed(ours) for n, v in vars(base).items() if n[0] != "_"}
    if dataclasses.is_dataclass(thing):
        members |= dict.fromkeys(field.name for field in dataclasses.fields(thing))
    found = {
        "members": {
            n: parameters(v) if inspect.isfunction(v) else None for n, v in members.items()
        },
        "abstract": sorted(getattr(thing, "__abstractmethods__", ())),
    }
    if hasattr(thing, "_fields"):
        found["fields"] = list(thing._fields)
    if name not in MADE_BY_FEDREG and not issubclass(thing, Exception):
        found["parameters"] = parameters(thing)
    return found


def names():
    modules = map(importlib.import_module, MODULES)
    return {f"{m.__name__}:{n}": described(n, getattr(m, n)) for m in modules for n in m.__all__}


def flags():
    commands = typer.main.get_command(app).commands
    return {
        name: sorted(flag for each in command.params for flag in each.opts if flag[0] == "-")
        for name, command in commands.items()
    }
