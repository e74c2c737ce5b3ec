"""FedRep: a client first fits its own head to the server's body, and then trains the body."""

from dataclasses import replace

from fedreg import InputError
from fedreg.protocol import Context, Phase, Recipe, option
from fedreg_standard.algorithms.fedavg import LocalSGD

RECIPE = Recipe(
    name="fedrep",
    description="A head for each client, trained in turn with the shared body.",
    client_update="fedrep-client",
    evaluation="personal",
    defaults={"run.local": "@head"},
    citation=(
        "Collins, Hassani, Mokhtari and Shakkottai. Exploiting Shared Representations for "
        "Personalized Federated Learning. ICML 2021."
    ),
)


class FedRepClient(LocalSGD):
    """SGD on the local weights alone, and then on the others alone."""

    head_epochs: int = option(1, "Passes that train the head, in each round.", at_least=1)

    def phases(self, ctx: Context) -> list[Phase]:
        (train,) = super().phases(ctx)
        head, body = ctx.select(ctx.kinds, "local"), ctx.select(ctx.kinds, "trainable")
        if not head:
            raise InputError("fedrep-client needs local weights. Set local=@head.")
        return [
            replace(train, name="head", epochs=self.head_epochs, frozen=body),
            replace(train, frozen=head),
        ]
