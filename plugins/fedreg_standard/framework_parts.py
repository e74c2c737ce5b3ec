"""The parts that the plugin of each framework implements, and where in that plugin they are."""

from collections.abc import Iterable

from fedreg import Entry
from fedreg_standard.algorithms import fedavg, flars, gan, reconstruction
from fedreg_standard.models import LAYERED

ALGORITHMS: dict[str, type] = {
    "local-sgd": fedavg.FedAvgClient,
    "flars-client": flars.FlarsClient,
    "reconstruction-client": reconstruction.ReconstructionClient,
    "gan-client": gan.GanClient,
    "gan-server": gan.GanServer,
}
"""By name, the class that declares a part's options. A framework's class has the same name."""


def entries(backend: str, steps: Iterable[str] = ALGORITHMS) -> list[Entry]:
    """Return the entries of some steps in a framework's `algorithms`, and of its `layers`."""
    places = [(name, "algorithms:", ALGORITHMS[name]) for name in steps]
    places += [(name, "layers:MODELS.", model) for name, model in LAYERED.items()]
    return [
        Entry(name, f"fedreg_{backend}.{place}{part.__name__}", backend=backend, declaration=part)
        for name, place, part in places
    ]
