"""The TensorFlow back end and the parts written for it. This module itself imports no framework."""

from fedreg import BackendEntry, Entry, hookimpl
from fedreg_standard.fedavg import LocalSGD
from fedreg_standard.models import BY_NAME


@hookimpl
def fedreg_backends() -> list[BackendEntry]:
    target = "fedreg_tf.backend:TensorFlowBackend"
    return [BackendEntry("tf", target, requires=("tensorflow",), install="pip install tensorflow")]


@hookimpl
def fedreg_client_updates() -> list[Entry]:
    target = "fedreg_tf.fedavg:LocalSGD"
    return [Entry("local-sgd", target, backend="tf", declaration=LocalSGD)]


@hookimpl
def fedreg_models() -> list[Entry]:
    return [
        Entry(name, f"fedreg_tf.models:{model.__name__}", backend="tf", declaration=model)
        for name, model in BY_NAME.items()
    ]
