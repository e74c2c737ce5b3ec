"""FedBABU: only the body is trained and sent. A client fine-tunes it all before it is scored."""

from dataclasses import replace

from fedreg import InputError
from fedreg.protocol import Broadcast, ClientOutput, Context, Phase, Recipe
from fedreg_standard.algorithms.fedavg import Carry, LocalSGD

RECIPE = Recipe(
    name="fedbabu",
    description="FedAvg under a head that stays as it was drawn, and then fine-tuning.",
    client_update="fedbabu-client",
    evaluation="personal",
    defaults={"evaluation.finetune_epochs": 5},
    citation=(
        "Oh, Kim and Yun. FedBABU: Toward Enhanced Representation for Federated Image "
        "Classification. ICLR 2022."
    ),
)


class FedBabuClient(LocalSGD):
    """Local SGD that leaves the head at its initial value."""

    def obstacle(self, ctx: Context) -> str | None:
        if ctx.select(ctx.kinds, "trainable").keys() - _head(ctx):
            return None
        return "The model is all head, so fedbabu would train nothing. Choose a deeper model."

    def notes(self, ctx: Context) -> list[str]:
        return [f"The head is {', '.join(sorted(_head(ctx)))}."]

    def phases(self, ctx: Context) -> list[Phase]:
        return [replace(phase, frozen=_head(ctx)) for phase in super().phases(ctx)]

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        output, head = super().end(ctx, broadcast, carry), _head(ctx)
        return output._replace(delta={k: d for k, d in output.delta.items() if k not in head})


def _head(ctx: Context) -> set[str]:
    """The option `local` may name other weights than the last layer's."""
    head = ctx.select(ctx.kinds, "local") or ctx.model.weight_groups(ctx.kinds).get("head")
    if not head:
        raise InputError("fedbabu can't tell the model's head. Name its weights with local=.")
    return set(head)
