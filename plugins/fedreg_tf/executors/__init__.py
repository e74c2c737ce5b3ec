"""The loops that run a round in TensorFlow."""

import functools
from typing import Any

from fedreg.engine.executors.choosing import choose_engine
from fedreg_tf.executors.threaded import TensorFlowEngine
from fedreg_tf.executors.vectorized import TensorFlowVectorEngine

engine: Any = functools.partialmethod(
    choose_engine, vectorized=TensorFlowVectorEngine, lanes=TensorFlowEngine
)
"""The back end's method of that name."""
