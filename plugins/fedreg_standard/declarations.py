"""The parts that each framework's package completes, in a module and a class of the same names."""

from collections.abc import Mapping

from fedreg import Entry
from fedreg_standard import fedavg, flars, gan, gan_models, models, reconstruction

CLIENT_UPDATES = {
    "local-sgd": fedavg.FedAvgClient,
    "flars-client": flars.FlarsClient,
    "reconstruction-client": reconstruction.ReconstructionClient,
    "gan-client": gan.GanClient,
}
SERVER_UPDATES = {"gan-server": gan.GanServer}
MODELS = {
    "linear": models.Linear,
    "mlp": models.MLP,
    "cnn": models.CNN,
    "lenet": models.LeNet,
    "gan-mlp": gan_models.GanMLP,
    "gan-conv": gan_models.GanConv,
}


def entries(declared: Mapping[str, type], package: str, backend: str) -> list[Entry]:
    """Return the entries of a framework's package."""
    return [
        Entry(name, _target(base, package), backend=backend, declaration=base)
        for name, base in declared.items()
    ]


def _target(base: type, package: str) -> str:
    return f"{package}.{base.__module__.rpartition('.')[2]}:{base.__name__}"
