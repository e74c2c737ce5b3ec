"""The bases of the parts that change a client's batches, its update, or a round's updates.

A role whose row names a `Stage` has its part called there. See `roles.py`.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from fedreg.protocol.context import Context
from fedreg.protocol.options import option
from fedreg.protocol.parts import RunPart
from fedreg.protocol.records import ArraySpec, Cohort, Noise, Tensors, Tree


class BatchStage(RunPart):
    """Its role's method takes `(ctx, batch)`, and returns the columns that it changes."""

    def noise(self, ctx: Context) -> Mapping[str, Noise]:
        """Declare arrays to draw for each example of each step. They arrive in `ctx.noise`."""
        return {}


class UpdateStage(RunPart):
    """Its role's method takes `(ctx, state, update)`, and returns the update and the next state."""

    error_feedback: bool = option(
        False, "Let each client keep what was lost, and add it to its next update."
    )

    def init(self, ctx: Context, update: Tensors) -> Tree:
        """Return the state of a client that has sent nothing yet. `update` is one of zeros."""
        return ()

    def noise(self, ctx: Context, update: Mapping[str, ArraySpec]) -> Mapping[str, Noise]:
        """Declare arrays to draw for each client and round. They arrive in `ctx.noise`."""
        return {}

    def upload_bytes(self, ctx: Context, update: Mapping[str, ArraySpec]) -> int | None:
        """Return the size of one update, if it changes that."""
        return None


class Compressor(UpdateStage):
    """Stands between any client update and any aggregator. It gets an update without statistics."""

    def compress(self, ctx: Context, state: Tree, update: Tensors) -> tuple[Tensors, Tree]:
        """Return the update as the server decodes it, and the client's next state."""
        raise NotImplementedError

    def upload_bytes(self, ctx: Context, update: Mapping[str, ArraySpec]) -> int:
        """Return the size of one compressed update."""
        raise NotImplementedError


class Mixing(RunPart):
    """Changes a round's updates before any `CohortAggregator` gets them."""

    checked_with: ClassVar[Mapping[str, Any]] = {"aggregator": "median"}

    def mix(self, ctx: Context, cohort: Cohort) -> Tensors:
        """Return the stacked updates that take the place of `cohort.updates`, in their shapes."""
        raise NotImplementedError
