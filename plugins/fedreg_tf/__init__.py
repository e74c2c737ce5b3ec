"""The TensorFlow back end and the parts written for it. This module itself imports no framework."""

from fedreg import BackendEntry, Entry, hookimpl
from fedreg_standard.framework_parts import models, steps


@hookimpl
def fedreg_backends() -> list[BackendEntry]:
    target = "fedreg_tf.backend:TensorFlowBackend"
    install = 'pip install tensorflow "numpy<2.6"'  # As in the extra `tf`.
    return [BackendEntry("tf", target, requires=("tensorflow",), install=install)]


@hookimpl
def fedreg_client_updates() -> list[Entry]:
    return steps("client_update", "tf")


@hookimpl
def fedreg_server_updates() -> list[Entry]:
    return steps("server_update", "tf")


@hookimpl
def fedreg_models() -> list[Entry]:
    return models("tf")
