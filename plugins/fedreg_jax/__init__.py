"""The JAX back end and the parts written in JAX. Importing this package doesn't import JAX."""

from fedreg import BackendEntry, Entry, hookimpl
from fedreg_standard.fedavg import LocalSGD
from fedreg_standard.models import BY_NAME


@hookimpl
def fedreg_backends() -> list[BackendEntry]:
    target = "fedreg_jax.backend:JaxBackend"
    return [BackendEntry("jax", target, requires=("jax", "optax"), install="pip install jax optax")]


@hookimpl
def fedreg_client_updates() -> list[Entry]:
    target = "fedreg_jax.fedavg:LocalSGD"
    return [Entry("local-sgd", target, backend="jax", declaration=LocalSGD)]


@hookimpl
def fedreg_models() -> list[Entry]:
    return [
        Entry(name, f"fedreg_jax.models:{model.__name__}", backend="jax", declaration=model)
        for name, model in BY_NAME.items()
    ]
