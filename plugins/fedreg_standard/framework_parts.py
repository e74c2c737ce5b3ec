"""The parts that the plugin of each framework implements, and where in that plugin they are."""

from fedreg import Entry
from fedreg_standard.algorithms import fedavg, flars, gan, reconstruction
from fedreg_standard.models import LAYERED

Table = dict[str, tuple[str, type]]
"""By a part's name, its place in a framework's package, and the class that declares its options."""

CLIENT_UPDATES: Table = {
    "local-sgd": ("algorithms.fedavg:FedAvgClient", fedavg.FedAvgClient),
    "flars-client": ("algorithms.flars:FlarsClient", flars.FlarsClient),
    "reconstruction-client": (
        "algorithms.reconstruction:ReconstructionClient",
        reconstruction.ReconstructionClient,
    ),
    "gan-client": ("algorithms.gan:GanClient", gan.GanClient),
}
SERVER_UPDATES: Table = {"gan-server": ("algorithms.gan:GanServer", gan.GanServer)}
MODELS: Table = {name: (f"layers:MODELS.{base.__name__}", base) for name, base in LAYERED.items()}


def entries(table: Table, package: str, backend: str) -> list[Entry]:
    """Return the entries of one framework's package."""
    return [
        Entry(name, f"{package}.{place}", backend=backend, declaration=declaration)
        for name, (place, declaration) in table.items()
    ]
