"""FedAvg's client step in JAX."""

import jax.numpy as jnp

from fedreg.protocol import Broadcast, Context, Tensors, Tree
from fedreg_standard import fedavg


class FedAvgClient(fedavg.FedAvgClient):
    def step(self, ctx: Context, broadcast: Broadcast, carry: Tree, batch: Tensors) -> Tree:
        tables = ctx.model.tables()
        is_plain = not (self.client_momentum or self.weight_decay)
        if not (tables and is_plain and tables.keys() <= carry.trained.keys()):
            return super().step(ctx, broadcast, carry, batch)
        # Plain SGD moves only the rows that the batch looks up, so step on copies of those.
        ids = {name: batch[column].ravel() for name, column in tables.items()}
        rows = {name: carry.trained[name][ids[name]] for name in tables}
        places = {c: jnp.arange(batch[c].size).reshape(batch[c].shape) for c in tables.values()}
        small = carry._replace(trained=carry.trained | rows)
        small, gradients = self.descend(ctx, broadcast, small, batch | places)
        moved = {k: carry.trained[k].at[ids[k]].add(-self.rate(ctx) * gradients[k]) for k in tables}
        return small._replace(trained=small.trained | moved)
