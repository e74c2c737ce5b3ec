"""What can be registered: algorithms, each kind of part, and back ends."""

from collections.abc import Sequence
from typing import Any

from fedreg.engine.backend import Backend
from fedreg.errors import InputError
from fedreg.hookspecs import hooks
from fedreg.protocol.roles import ROLES, part_kinds


def kinds() -> list[str]:
    """Return them all."""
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
