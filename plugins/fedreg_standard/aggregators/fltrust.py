"""FLTrust (Cao et al., 2021): trust an update as far as it agrees with the server's."""

from typing import Any

from fedreg.protocol import Array, Cohort, CohortAggregator, Combined, Context, Tree
from fedreg_standard.optimizers import norm

TINY = 1e-30


class FLTrust(CohortAggregator):
    """The mean by trust, which is the cosine with the server's own update, at that one's length."""

    task_kinds = ("classification", "regression")
    needs_server_data = "labels"
    weighted = False

    def obstacle(self, ctx: Context) -> str | None:
        """Unlike other rules, it can judge a single update."""
        if ctx.select(ctx.kinds, "local", "local-statistic"):
            return "The server can't train as a client would, since it has no local weights."
        return None

    def combine(self, ctx: Context, state: Tree, cohort: Cohort) -> Combined:
        xp, own = ctx.xp, ctx.server.train()
        # A statistic that was scaled up could take a variance below zero.
        names = [name for name in own if ctx.kinds.get(name) != "statistic"]
        length, zero = norm(xp, *(own[name] for name in names)), xp.zeros_like(cohort.weights)
        lengths = xp.sqrt(sum((_by_row(xp, xp.square(cohort.updates[k])) for k in names), zero))
        products = sum((_by_row(xp, cohort.updates[k] * own[k]) for k in names), zero)
        # An update so large that its length overflows gets no trust.
        is_trusted = xp.logical_and(products > 0, xp.isfinite(lengths))
        trust = xp.where(is_trusted, products / xp.maximum(lengths * length, TINY), 0.0)
        shares = trust / xp.maximum(xp.sum(trust), TINY)
        scaled = shares * length / xp.maximum(lengths, TINY)
        update = {
            name: xp.tensordot(scaled if name in names else shares, stacked, axes=1)
            for name, stacked in cohort.updates.items()
        }
        metrics = {"trust": xp.mean(trust), "trusted": xp.mean(xp.astype(is_trusted, xp.float32))}
        return Combined(update, metrics=metrics)


def _by_row(xp: Any, stacked: Array) -> Array:
    return xp.sum(xp.reshape(stacked, (stacked.shape[0], -1)), axis=1)
