"""The backdoor attack (Gu et al., 2017), with the scaled delta of Bagdasaryan et al. (2020)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.protocol import ROW_RANK, Array, Attack, Context, Tensors, option

IMAGE_VALUE, TABLE_VALUE = 1.0, 3.0
"""White, and three standard deviations."""


class Backdoor(Attack):
    """Attackers teach the model to give one class to any input that has their trigger."""

    task_kinds = ("classification",)

    poison_share: float = option(
        0.5, "The share of an attacker's rows that get the trigger.", at_least=0, at_most=1
    )
    target_class: int = option(0, "The number of the class that those rows get.", at_least=0)
    attack_scale: float = option(1.0, "An attacker's delta is multiplied by this.", at_least=0)
    trigger_size: int = option(
        3,
        "The side of the square in an image's lower right corner, or else the first columns.",
        at_least=1,
    )
    trigger_value: float | None = option(
        None,
        f"What those become, as the model gets them. none is {IMAGE_VALUE:g} in an image, "
        f"{TABLE_VALUE:g} in a table, and the last id in a text.",
    )

    def obstacle(self, ctx: Context) -> str | None:
        data = ctx.data
        if data.has_token_labels:
            return "A backdoor needs one label a row, but here each token has one."
        if self.target_class >= data.classes:
            return f"target_class={self.target_class}, but the classes are 0 to {data.classes - 1}."
        if self._stamp(ctx).all():
            return f"trigger_size={self.trigger_size} would cover the whole input. Lower it."
        if data.vocab_size and not 0 <= (self.trigger_value or 0) < data.vocab_size:
            return f"In a text, trigger_value must be an id below {data.vocab_size:,}."
        return super().obstacle(ctx)

    def trigger(self, ctx: Context, batch: Tensors) -> Tensors:
        xp, data, value = ctx.xp, ctx.data, self.trigger_value
        if value is None:
            usual = IMAGE_VALUE if len(data.input_shape) > 1 else TABLE_VALUE
            value = data.vocab_size - 1 if data.vocab_size else usual
        stamped = xp.astype(xp.asarray(value), batch["x"].dtype)
        return {
            "x": xp.where(xp.asarray(self._stamp(ctx)), stamped, batch["x"]),
            "y": xp.zeros_like(batch["y"]) + self.target_class,
        }

    def poison(self, ctx: Context, batch: Tensors) -> Tensors:
        xp, is_poisoned = ctx.xp, batch[ROW_RANK] < self.poison_share
        return {
            name: xp.where(
                xp.reshape(is_poisoned, (-1, *[1] * (len(new.shape) - 1))), new, batch[name]
            )
            for name, new in self.trigger(ctx, batch).items()
        }

    def corrupt(self, ctx: Context, update: Tensors, weight: Array) -> tuple[Tensors, Array]:
        # A statistic that was scaled up could take a variance below zero, and end the run.
        names = (name for name in update if ctx.kinds.get(name) != "statistic")
        return update | {name: self.attack_scale * update[name] for name in names}, weight

    def _stamp(self, ctx: Context) -> NDArray[Any]:
        """Return where in an input the trigger is."""
        found, size = np.zeros(ctx.data.input_shape, bool), self.trigger_size
        found[(slice(-size, None),) * 2 if found.ndim > 1 else slice(size)] = True
        return found
