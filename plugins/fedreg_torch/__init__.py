"""The PyTorch back end and the parts written for it. This module itself imports no framework."""

from fedreg import BackendEntry, Entry, hookimpl
from fedreg_standard.framework_parts import models, steps


@hookimpl
def fedreg_backends() -> list[BackendEntry]:
    entry = BackendEntry(
        "torch",
        "fedreg_torch.backend:TorchBackend",
        requires=("torch", "array_api_compat"),
        install="pip install torch array-api-compat",
    )
    return [entry]


@hookimpl
def fedreg_client_updates() -> list[Entry]:
    return [entry for entry in steps("client_update", "torch") if entry.name == "local-sgd"]


@hookimpl
def fedreg_models() -> list[Entry]:
    return models("torch")
