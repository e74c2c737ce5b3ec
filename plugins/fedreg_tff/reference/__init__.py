"""TFF's own FedAvg and Federated Reconstruction, as algorithms. They take our parts' options."""

from dataclasses import replace

from fedreg.protocol import Recipe
from fedreg_standard.algorithms import fedavg, reconstruction


class ReferenceFedAvg(fedavg.FedAvgClient):
    """Stands for the whole of TFF's build_weighted_fed_avg, which runs in its place."""

    def row_wise(self) -> bool:
        return False


class ReferenceReconstruction(reconstruction.ReconstructionClient):
    """Stands for the whole of TFF's build_fed_recon, which runs in its place."""

    def row_wise(self) -> bool:
        return False


CLIENT_UPDATES = {
    "tff-fedavg-client": ReferenceFedAvg,
    "tff-reconstruction-client": ReferenceReconstruction,
}


def _mirror(ours: Recipe, builder: str) -> Recipe:
    name, about = f"tff-{ours.name}", f"TensorFlow Federated's own {builder}, on fedreg's batches."
    return replace(
        ours, name=name, description=about, client_update=f"{name}-client", mirrors=ours.name
    )


RECIPES = [
    _mirror(fedavg.RECIPE, "build_weighted_fed_avg"),
    _mirror(reconstruction.RECIPE, "build_fed_recon"),
]
