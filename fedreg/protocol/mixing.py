"""A step before a robust rule, which makes the honest updates more alike."""

from collections.abc import Mapping
from typing import Any, ClassVar

from fedreg.protocol.context import Context
from fedreg.protocol.parts import RunPart
from fedreg.protocol.records import Cohort, Tensors


class Mixing(RunPart):
    """Changes a round's updates before any `CohortAggregator` gets them."""

    checked_with: ClassVar[Mapping[str, Any]] = {"aggregator": "median"}

    def mix(self, ctx: Context, cohort: Cohort) -> Tensors:
        """Return the stacked updates that take the place of `cohort.updates`, in their shapes."""
        raise NotImplementedError
