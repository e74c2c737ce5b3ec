"""Flower's strategies and clients as algorithms, and fedreg's runs as Flower apps."""

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

import fedreg
from fedreg.protocol import Recipe

__all__ = ["register"]

QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}
"""Without these, Flower calls its makers, and installs whatever an app asks for."""
os.environ.update(QUIET)
if _telemetry := sys.modules.get("flwr.supercore.telemetry"):  # It has read its setting already.
    vars(_telemetry)["FLWR_TELEMETRY_ENABLED"] = "0"


def register(
    name: str,
    strategy: Callable[..., Any] | None = None,
    client: Callable[..., Any] | None = None,
    config: Mapping[str, bool | int | float | str] | None = None,
) -> None:
    """Register an algorithm with a Flower `strategy`, a Flower `client`, or both.

    `strategy()` returns a `Strategy`, and `client(rows)` a `NumPyClient` or a `ClientApp`. Their
    further arguments become options. So does each entry of `config`, which a client finds in its
    `run_config` and in each round's configuration.
    """
    try:
        from fedreg_flower.client import client_of
        from fedreg_flower.server import server_of
    except ModuleNotFoundError as error:
        raise fedreg.InputError(
            f"{name} needs Flower, but {error.name} is missing. Install fedreg's extra flower."
        ) from error
    if not (strategy or client):
        raise fedreg.InputError(f"Give {name} a strategy, a client, or both.")
    if config and not client:
        raise fedreg.InputError(f"Only a Flower client reads config, and {name} has none.")
    parts: dict[str, Any] = {}
    if client:
        parts["client_update"] = client_of(name, client, {} if strategy else config or {})
    if strategy:
        parts["server_update"] = server_of(name, strategy, config or {})
    for part in parts.values():
        fedreg.register(name, part, stacklevel=2)
    own = " and ".join(["strategy"] * bool(strategy) + ["client"] * bool(client))
    names: dict[str, Any] = dict.fromkeys(parts, name)
    fedreg.register(Recipe(name=name, description=f"A Flower {own}.", **names), stacklevel=2)
