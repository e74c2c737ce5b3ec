"""What can be registered, and what `fedreg.register` has been given, by the module that gave it."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

from fedreg.engine.backend import Backend
from fedreg.errors import InputError, suggest
from fedreg.hookspecs import BackendEntry, Entry, hooks
from fedreg.protocol import Recipe
from fedreg.protocol.options import Part, options_of, values_of
from fedreg.protocol.roles import ROLES, part_kinds
from fedreg.registry.model_function import model_of
from fedreg.registry.training_functions import defaults_of, loop_of, loss_of


def kinds() -> list[str]:
    """Return every kind of thing that a plugin can register."""
    return [kind for kind, _ in hooks().values()]


def bases() -> dict[str, tuple[type[Any], ...]]:
    """Return each kind that is a class, with the classes that it must be a subclass of."""
    return {**part_kinds(), "backend": (Backend,)}


def words(kind: str) -> str:
    """Return a kind as it is written in a sentence."""
    return "back end" if kind == "backend" else kind.replace("_", " ")


def names_or(kind: str, given: Sequence[str] | None, default: Sequence[str]) -> list[str]:
    """Return the names that the user gave, each once, or else the default ones."""
    if given is not None and not given:
        raise InputError(f"Name at least one {words(kind)}.")
    return list(dict.fromkeys(given or default))


def require_name(kind: str, name: Any) -> None:
    """Refuse a name that no command could ask for."""
    if not isinstance(name, str) or not name or name != name.strip() or "," in name:
        raise InputError(f"{name!r} can't be a name: it must be text, without a comma.")
    if (
        any(role.kind == kind and role.is_optional for role in ROLES.values())
        and name.lower() == "none"
    ):
        raise InputError(f"No {words(kind)} can be named none, which stands for a run without one.")


FUNCTIONS = ("model", "loss", "client_update")
"""The kinds of part that a function can stand for."""
INSTANCE_OF = "__fedreg_instance_of__"
"""On the class that stands for a registered instance, this holds the instance's own class."""


@dataclass(frozen=True)
class Registration:
    """An entry, and where it was registered."""

    kind: str
    entry: Any
    module: str
    file: str | None
    run: object
    """What stands for one run of an imported module's top level. None elsewhere."""


made: dict[tuple[str, str, str, str | None], Registration] = {}


def kind_of(part: Any) -> str:
    """Return the kind of a class, which its base tells."""
    for kind, wanted in bases().items():
        if isinstance(part, type) and issubclass(part, wanted):
            return kind
    names = ", ".join(base.__name__ for each in bases().values() for base in each)
    raise InputError(f"Can't register {part!r}: it must be a subclass of one of {names}.")


def is_function(kind: str, value: Any) -> bool:
    """Return whether a value is in a framework's own terms. Only a loss may be a module."""
    if inspect.isclass(value):
        return not issubclass(value, Part)
    return inspect.isfunction(value) or (kind != "model" and callable(value))


def part_of(kind: str, function: Any) -> type[Part]:
    """Return the part that stands for a user's function, which is of one of `FUNCTIONS`."""
    name = getattr(function, "__name__", type(function).__name__)
    if kind == "client_update":
        return loop_of(name, lambda: function, defaults_of(function))
    return loss_of(name, lambda: function) if kind == "loss" else model_of(function)


def describe(
    name: Any, part: Any, backend: str | None, kind: str, caller: FrameType
) -> Registration:
    """Return the registration of a recipe, a class, an instance, or a function of a `kind`."""
    scope = caller.f_globals
    run = scope.get("__spec__") if caller.f_code.co_name == "<module>" else None
    where = scope.get("__name__", "__main__"), scope.get("__file__"), run
    if isinstance(name, Recipe):
        require_name("algorithm", name.name)
        return Registration("algorithm", name, *where)
    if isinstance(part, Part):
        body = {**values_of(part), "__doc__": type(part).__doc__, "__module__": where[0]}
        part = type(type(part).__name__, (type(part),), body | {INSTANCE_OF: type(part)})
    elif kind not in FUNCTIONS:
        raise InputError(f"No function has the kind {kind!r}. {suggest(kind, FUNCTIONS)}")
    elif inspect.isfunction(part) or (kind != "model" and is_function(kind, part)):
        part = part_of(kind, part)
    kind = kind_of(part)
    require_name(kind, name)
    if kind == "backend":
        return Registration(kind, BackendEntry(name, part, framework=backend), *where)
    options_of(part)  # Now, while its annotations can be looked up.
    return Registration(kind, Entry(name, part, backend=backend), *where)


def add(new: Registration) -> None:
    """Keep a registration. It replaces the module's earlier one, as when a cell is run again."""
    key = new.module, new.kind, new.entry.name, getattr(new.entry, "backend", None)
    if key in made and new.run is not None and made[key].run is new.run:
        raise InputError(f"The {words(new.kind)} {new.entry.name!r} is registered twice.")
    made[key] = new


def take(module: str) -> list[Registration]:
    """Remove a module's registrations, and return them."""
    return [made.pop(key) for key in list(made) if key[0] == module]
