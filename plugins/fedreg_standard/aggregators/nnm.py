"""Nearest-neighbour mixing (Allouah et al., 2023)."""

from fedreg.protocol import Cohort, Context, Mixing, Tensors, option
from fedreg_standard.aggregators.distances import faulty, is_diagonal, squared_distances


class NearestNeighbours(Mixing):
    """Each update becomes the mean of all but the f that are farthest from it."""

    f: int | None = option(
        None, "Attackers to withstand; none is a fifth of a round.", at_least=0, follows=True
    )

    def obstacle(self, ctx: Context) -> str | None:
        if faulty(self.f, ctx.cohort_size):
            return None
        return "With f=0, nnm makes every update the plain mean. Raise f or clients_per_round."

    def notes(self, ctx: Context) -> list[str]:
        if ctx.cohort_size <= 2 * faulty(self.f, ctx.cohort_size):
            return ["Warning: the guarantee of nnm needs more than 2f clients a round."]
        return []

    def mix(self, ctx: Context, cohort: Cohort) -> Tensors:
        xp, count = ctx.xp, cohort.weights.shape[0]
        nearest = max(1, count - faulty(self.f, count))
        distances = xp.where(is_diagonal(xp, count), -1.0, squared_distances(xp, cohort))
        ranks = xp.argsort(xp.argsort(distances, axis=1), axis=1)
        shares = xp.astype(ranks < nearest, xp.float32) / nearest
        return {name: xp.tensordot(shares, v, axes=1) for name, v in cohort.updates.items()}
