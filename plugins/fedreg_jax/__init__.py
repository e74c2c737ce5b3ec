"""The JAX back end and the parts written in JAX. Importing this package doesn't import JAX."""

from fedreg import BackendEntry, Entry, hookimpl
from fedreg_standard.algorithms import fedavg, flars, gan, reconstruction
from fedreg_standard.models import LAYERED


@hookimpl
def fedreg_backends() -> list[BackendEntry]:
    target = "fedreg_jax.backend:JaxBackend"
    return [BackendEntry("jax", target, requires=("jax",), install="pip install jax")]


@hookimpl
def fedreg_client_updates() -> list[Entry]:
    return [
        _entry("local-sgd", "algorithms.fedavg:FedAvgClient", fedavg.FedAvgClient),
        _entry("flars-client", "algorithms.flars:FlarsClient", flars.FlarsClient),
        _entry(
            "reconstruction-client",
            "algorithms.reconstruction:ReconstructionClient",
            reconstruction.ReconstructionClient,
        ),
        _entry("gan-client", "algorithms.gan:GanClient", gan.GanClient),
    ]


@hookimpl
def fedreg_server_updates() -> list[Entry]:
    return [_entry("gan-server", "algorithms.gan:GanServer", gan.GanServer)]


@hookimpl
def fedreg_models() -> list[Entry]:
    return [_entry(name, f"layers:MODELS.{base.__name__}", base) for name, base in LAYERED.items()]


def _entry(name: str, target: str, portable: type) -> Entry:
    return Entry(name, f"fedreg_jax.{target}", backend="jax", declaration=portable)
