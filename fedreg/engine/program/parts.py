"""The parts of one run, as objects."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from fedreg.engine.blame import Blame
from fedreg.protocol import Aggregator, Attack, ClientUpdate, Model, ServerUpdate


class Parts:
    """The parts that a program calls, by role."""

    def __init__(self, by_role: Mapping[str, Any], blame: Blame) -> None:
        self.by_role, self.labels, self._blame = by_role, blame.labels, blame
        self.model: Model = by_role["model"]
        self.client_update: ClientUpdate = by_role["client_update"]
        self.aggregator: Aggregator = by_role["aggregator"]
        self.server_update: ServerUpdate = by_role["server_update"]
        self.attack: Attack | None = by_role.get("attack")

    def blame(self, role: str, method: str) -> AbstractContextManager[None]:
        """Report any fault in the block as one of the part in this role, or of the model."""
        return self._blame(role, method, self.model)
