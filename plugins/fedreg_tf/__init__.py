"""The TensorFlow back end and the parts written for it. This module itself imports no framework."""

from fedreg import BackendEntry, Entry, hookimpl
from fedreg_standard.framework_parts import entries


@hookimpl
def fedreg_entries() -> list[Entry | BackendEntry]:
    target = "fedreg_tf.backend:TensorFlowBackend"
    install = 'pip install tensorflow "numpy<2.6"'  # As in the extra `tf`.
    return [BackendEntry("tf", target, requires=("tensorflow",), install=install), *entries("tf")]
