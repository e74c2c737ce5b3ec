"""The parts that the plugin of each framework implements, and where in that plugin they are."""

from collections.abc import Mapping

from fedreg import Entry
from fedreg_standard.algorithms import fedavg, flars, gan, reconstruction
from fedreg_standard.models import LAYERED

ALGORITHMS: dict[str, dict[str, type]] = {
    "client_update": {
        "local-sgd": fedavg.FedAvgClient,
        "flars-client": flars.FlarsClient,
        "reconstruction-client": reconstruction.ReconstructionClient,
        "gan-client": gan.GanClient,
    },
    "server_update": {"gan-server": gan.GanServer},
}
"""By kind and name, the class that declares a part's options. A framework's has the same name."""


def steps(kind: str, backend: str) -> list[Entry]:
    """Return the entries of the parts in a framework's module `algorithms`."""
    return _entries(ALGORITHMS[kind], backend, "algorithms:")


def models(backend: str) -> list[Entry]:
    """Return the entries of the models in a framework's module `layers`."""
    return _entries(LAYERED, backend, "layers:MODELS.")


def _entries(parts: Mapping[str, type], backend: str, place: str) -> list[Entry]:
    return [
        Entry(name, f"fedreg_{backend}.{place}{part.__name__}", backend=backend, declaration=part)
        for name, part in parts.items()
    ]
