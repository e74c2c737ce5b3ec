"""The PyTorch back end and the parts written for it. This module itself imports no framework."""

from fedreg import BackendEntry, Entry, hookimpl
from fedreg_standard.framework_parts import CLIENT_UPDATES, MODELS, entries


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
    return entries({"local-sgd": CLIENT_UPDATES["local-sgd"]}, __name__, "torch")


@hookimpl
def fedreg_models() -> list[Entry]:
    return entries(MODELS, __name__, "torch")
