"""The JAX back end and the parts written in JAX. Importing this package doesn't import JAX."""

from fedreg import BackendEntry, Entry, hookimpl
from fedreg_standard.framework_parts import models, steps


@hookimpl
def fedreg_backends() -> list[BackendEntry]:
    target = "fedreg_jax.backend:JaxBackend"
    return [BackendEntry("jax", target, requires=("jax",), install="pip install jax")]


@hookimpl
def fedreg_client_updates() -> list[Entry]:
    return steps("client_update", "jax")


@hookimpl
def fedreg_server_updates() -> list[Entry]:
    return steps("server_update", "jax")


@hookimpl
def fedreg_models() -> list[Entry]:
    return models("jax")
