"""TensorFlow Federated as a back end, and its own algorithms. This module imports no framework."""

from fedreg import BackendEntry, Entry, hookimpl
from fedreg.protocol import Recipe
from fedreg_tff import environment, reference


@hookimpl
def fedreg_entries() -> list[Recipe | Entry | BackendEntry]:
    entry = BackendEntry(
        "tff",
        "fedreg_tff.backend:FederatedBackend",
        requires=("uv",) if environment.own_python() is None else (),
        install="pip install uv",
        framework="tf",
        python="fedreg_tff.environment:python",
    )
    clients = [Entry(name, part, backend="tff") for name, part in reference.CLIENT_UPDATES.items()]
    return [entry, *reference.RECIPES, *clients]
