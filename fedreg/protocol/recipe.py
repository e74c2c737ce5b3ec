"""An algorithm, as the names of its parts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """An algorithm: its parts by name, which are FedAvg's by default, and the options it sets."""

    name: str
    description: str = ""
    client_update: str = "local-sgd"
    aggregator: str = "mean"
    server_update: str = "server-sgd"
    evaluation: str | None = None
    """A client update that runs on the test clients for its metrics. None leaves it to the task."""
    task: str = "digits"
    defaults: Mapping[str, Any] = field(default_factory=dict)
    citation: str = ""
    mirrors: str | None = None
    """An algorithm that this implements anew. It takes that one's settings and is set beside it."""
