"""The parts of one run."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

from fedreg.engine.checks import blame
from fedreg.protocol import Aggregator, Attack, ClientUpdate, Model, ServerUpdate


@dataclass(frozen=True)
class Parts:
    """The parts that a program calls, and the words that name each in an error."""

    model: Model
    client_update: ClientUpdate
    aggregator: Aggregator
    server_update: ServerUpdate
    labels: Mapping[str, str]
    attack: Attack | None = None

    def blame(self, role: str, method: str) -> AbstractContextManager[None]:
        """Report any fault in the block as one of the part in this role, or of the model."""
        model = {self.labels.get("model", "model"): self.model}
        return blame(self.labels.get(role, role), method, model)
