"""The JAX back end and the parts written in JAX. Importing this package doesn't import JAX."""

from fedreg import BackendEntry, Entry, hookimpl
from fedreg_standard.framework_parts import entries


@hookimpl
def fedreg_entries() -> list[Entry | BackendEntry]:
    target = "fedreg_jax.backend:JaxBackend"
    return [
        BackendEntry(
            "jax", target, requires=("jax",), install="pip install jax", guests=("torch",)
        ),
        *entries("jax"),
    ]
