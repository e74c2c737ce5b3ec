"""The PyTorch back end and the parts written for it. This module itself imports no framework."""

from fedreg import BackendEntry, Entry, hookimpl
from fedreg_standard.framework_parts import entries


@hookimpl
def fedreg_entries() -> list[Entry | BackendEntry]:
    entry = BackendEntry(
        "torch",
        "fedreg_torch.backend:TorchBackend",
        requires=("torch", "array_api_compat"),
        install="pip install torch array-api-compat",
        weight_readers=dict.fromkeys(
            [".pt", ".pth", ".bin", ".ckpt", ".tar"], "fedreg_torch.checkpoints:read_weights"
        ),
    )
    return [entry, *entries("torch", ["local-sgd"])]
