"""What can be registered."""

from collections.abc import Sequence
from typing import Any

from fedreg.engine.backend import Backend
from fedreg.errors import InputError
from fedreg.hookspecs import BackendEntry, Entry
from fedreg.protocol import (
    Attack,
    ClientUpdate,
    CohortAggregator,
    Model,
    Recipe,
    ServerUpdate,
    StreamingAggregator,
    Task,
)

BASES: dict[str, tuple[type[Any], ...]] = {
    "client_update": (ClientUpdate,),
    "aggregator": (StreamingAggregator, CohortAggregator),
    "server_update": (ServerUpdate,),
    "attack": (Attack,),
    "model": (Model,),
    "task": (Task,),
    "backend": (Backend,),
}
KINDS: dict[str, type[Any]] = {
    "algorithm": Recipe,
    **dict.fromkeys(BASES, Entry),
    "backend": BackendEntry,
}
"""The record that the hook `fedreg_{kind}s` returns."""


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
    if kind == "attack" and name.lower() == "none":
        raise InputError("An attack can't be named none, which stands for no attack.")
