"""The loops that run a round in JAX."""

import functools
from typing import Any

from fedreg.engine.executors.vectorized import choose_engine
from fedreg_jax.executors.threaded import JaxEngine
from fedreg_jax.executors.vectorized import JaxVectorEngine

engine: Any = functools.partialmethod(choose_engine, vectorized=JaxVectorEngine, lanes=JaxEngine)
"""The back end's method of that name."""
