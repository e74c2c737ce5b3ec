"""FedExP: the more the clients' deltas differ, the further the server goes along their mean."""

import fedreg
from fedreg.protocol import (
    Aggregate,
    Broadcast,
    ClientOutput,
    Context,
    Recipe,
    ServerOutput,
    Tensors,
    Tree,
    option,
)
from fedreg_standard import Carry, LocalSGD, ServerSGD, norm

fedreg.register(
    Recipe(
        name="fedexp",
        description="FedAvg whose server takes longer steps when the clients disagree.",
        client_update="fedexp-client",
        server_update="fedexp-server",
        defaults={"client_update.weighting": "uniform"},
        citation=(
            "Jhunjhunwala, Wang and Joshi. FedExP: Speeding Up Federated Averaging via "
            "Extrapolation. ICLR 2023."
        ),
    )
)


@fedreg.register("fedexp-client")
class ExpClient(LocalSGD):
    """Local SGD that also sends the squared length of its delta."""

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        output = super().end(ctx, broadcast, carry)
        length = norm(ctx.xp, *ctx.select(output.delta, "trainable").values())
        return output._replace(extras={"square": length * length})


@fedreg.register("fedexp-server")
class ExpServer(ServerSGD):
    """SGD on the mean delta, stretched by the mean square over twice the mean's square."""

    floor: float = option(0.001, "Added to the mean's square, so that no step is huge.", above=0)

    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        if "square" not in aggregate.extras:
            raise fedreg.InputError("fedexp-server needs the squares that fedexp-client sends.")
        length = norm(ctx.xp, *aggregate.delta.values())
        ratio = aggregate.extras["square"] / (2 * (length * length + self.floor))
        delta = {name: ctx.xp.maximum(ratio, 1.0) * each for name, each in aggregate.delta.items()}
        return super().apply(ctx, weights, state, aggregate._replace(delta=delta))
