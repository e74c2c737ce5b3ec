"""The loops that run a round in PyTorch."""

import functools
from typing import Any

from fedreg.engine.executors.choosing import choose_engine
from fedreg_torch.executors.threaded import TorchEngine
from fedreg_torch.executors.vectorized import TorchVectorEngine

engine: Any = functools.partialmethod(
    choose_engine, vectorized=TorchVectorEngine, lanes=TorchEngine
)
"""The back end's method of that name."""
