"""A loss to train on, in place of the model's own."""

from typing import Any, ClassVar

from fedreg.protocol.context import Context
from fedreg.protocol.parts import RunPart
from fedreg.protocol.records import Array, Tensors

OTHER_OUTPUTS = "fedreg/other_outputs"
"""In the batch that a loss gets, the list of whatever a network gives beside its scores."""


class Loss(RunPart):
    """What training lowers. The test loss stays the model's own, so that rows can be compared."""

    task_kinds: ClassVar[Any] = ("classification", "regression")

    def apply(self, ctx: Context, outputs: Array, batch: Tensors) -> Array:
        """Return each example's loss, as `Model.loss` does."""
        raise NotImplementedError

    def mixes_rows(self) -> bool:
        """Return whether an example's value depends on the others. Batches are then not padded."""
        return False

    def obstacle(self, ctx: Context) -> str | None:
        if not (ctx.model.has_usual_loss and ctx.model.applies_class_weight):
            return "The model computes its loss in its own way, so it takes no other."
        return None

    def notes(self, ctx: Context) -> list[str]:
        usual = "cross-entropy" if ctx.data.classes else "squared error"
        notes = [f"It trains on a loss of its own, but its test loss is the usual {usual}."]
        if not ctx.data.classes and (ctx.data.label_mean, ctx.data.label_scale) != (0, 1):
            notes.append(
                "The loss gets standardized labels. For their own units, set scaling=none."
            )
        return notes
