"""FedAvg's client step in PyTorch."""

import torch

from fedreg.protocol import Broadcast, Context, Tensors, Tree
from fedreg_standard.algorithms import fedavg
from fedreg_standard.algorithms.fedavg import Carry, advanced, is_plain_sgd
from fedreg_torch import autodiff


class FedAvgClient(fedavg.FedAvgClient):
    follows_options = True

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Tree:
        rate = self.rate(ctx)
        if autodiff.is_vectorizing.get() or not (
            carry.trained and is_plain_sgd(self, ctx, carry.trained)
        ):
            return super().step(ctx, broadcast, carry, batch)
        trained = {name: weight.detach().requires_grad_() for name, weight in carry.trained.items()}
        weights = {**broadcast.weights, **carry.statistics, **trained}
        with torch.enable_grad():
            loss, forward = ctx.model.forward(ctx, weights, batch, training=True)
        gradients = torch.autograd.grad(loss, list(trained.values()), materialize_grads=True)
        with torch.no_grad():
            old = list(carry.trained.values())
            if isinstance(rate, torch.Tensor) and not rate.is_cpu:  # Reading it would be a wait.
                moved = torch._foreach_sub(old, torch._foreach_mul(gradients, rate))
            else:  # One pass over the memory, where `w - rate * g` takes two for each weight.
                moved = torch._foreach_add(old, gradients, alpha=-float(rate))
            statistics = {name: value.detach() for name, value in forward.statistics.items()}
            forward = forward._replace(statistics=statistics)
            return advanced(carry, dict(zip(trained, moved, strict=True)), forward)
