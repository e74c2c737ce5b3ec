"""Asynchronous rounds, in which the server doesn't wait for a whole cohort."""

from collections.abc import Sequence
from typing import ClassVar

from fedreg.protocol.context import Context
from fedreg.protocol.options import option
from fedreg.protocol.parts import RunPart
from fedreg.protocol.records import Array, Tensors


class Buffer(RunPart):
    """Takes updates as they arrive, and says what a stale one counts for.

    A run that has one is asynchronous: `clients_per_round` clients are always at work, and a round
    is the server's step on a full buffer.
    """

    buffer_size: int = option(
        10, "Arrivals for each of the server's steps.", at_least=1, at_most=1000
    )

    rebases: ClassVar[bool] = False
    """Whether a delta is measured from the server's present weights, and not the fetched ones."""
    weighted: ClassVar[bool] = True
    """False if `receive` makes all clients count alike."""

    def notes(self, ctx: Context) -> Sequence[str]:
        updates = "one update" if self.buffer_size == 1 else f"{self.buffer_size:,} updates"
        alike = "" if self.weighted else " All clients count alike, whatever their weights."
        return [f"It is asynchronous, so a round is one step of the server, on {updates}.{alike}"]

    def receive(self, ctx: Context, delta: Tensors, weight: Array) -> tuple[Tensors, Array]:
        """Return the delta and the weight that the aggregator gets, given `ctx.staleness`."""
        return delta, weight
