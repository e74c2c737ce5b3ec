"""The built-in attacks."""

from collections.abc import Mapping

from fedreg.protocol import (
    Array,
    ArraySpec,
    Attack,
    Cohort,
    CohortAttack,
    Context,
    Noise,
    Tensors,
    option,
)


class SignFlip(Attack):
    """Attackers send their update with its sign flipped."""

    attack_scale: float = option(1.0, "The flipped update is multiplied by this.", at_least=0)

    def corrupt(self, ctx: Context, update: Tensors, weight: Array) -> tuple[Tensors, Array]:
        return {name: -self.attack_scale * value for name, value in update.items()}, weight


class GaussianNoise(Attack):
    """Attackers send Gaussian noise in place of their update."""

    attack_scale: float = option(1.0, "The noise's standard deviation.", at_least=0)

    def noise(self, ctx: Context, update: Mapping[str, ArraySpec]) -> dict[str, Noise]:
        return {name: Noise(spec.shape) for name, spec in update.items()}

    def corrupt(self, ctx: Context, update: Tensors, weight: Array) -> tuple[Tensors, Array]:
        return {name: self.attack_scale * ctx.noise[name] for name in update}, weight


class LabelFlip(Attack):
    """Attackers train with each label y replaced by classes - 1 - y."""

    task_kinds = ("classification",)

    def poison(self, ctx: Context, batch: Tensors) -> Tensors:
        labels = batch["y"]  # A token without a label has -1, and keeps it.
        return {"y": ctx.xp.where(labels < 0, labels, ctx.data.classes - 1 - labels)}


class NotANumber(Attack):
    """Attackers send NaN."""

    def corrupt(self, ctx: Context, update: Tensors, weight: Array) -> tuple[Tensors, Array]:
        return {name: value + ctx.xp.nan for name, value in update.items()}, weight


class ALittleIsEnough(CohortAttack):
    """Attackers send the honest mean, plus z standard deviations (Baruch et al., 2019)."""

    attack_scale: float = option(1.5, "z. The default is that of the authors' code.", above=0)

    def forge(self, ctx: Context, honest: Cohort, attackers: int) -> Tensors:
        # The authors subtract from a gradient, and a delta points the other way.
        xp, z = ctx.xp, self.attack_scale
        return {k: xp.mean(v, axis=0) + z * xp.std(v, axis=0) for k, v in honest.updates.items()}


BY_NAME = {
    "sign-flip": SignFlip,
    "noise": GaussianNoise,
    "label-flip": LabelFlip,
    "nan": NotANumber,
    "alie": ALittleIsEnough,
}
