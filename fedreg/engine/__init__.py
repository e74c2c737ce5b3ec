"""What a back end is made of."""

from fedreg.engine.backend import Backend, Engine, RoundOutput
from fedreg.engine.checks import spec_of
from fedreg.engine.chunks import Chunk
from fedreg.engine.client import Report, Shared, Sum
from fedreg.engine.lanes import Lane, LaneEngine
from fedreg.engine.plan import PhaseShape, Plan, Steps
from fedreg.engine.program import Program

__all__ = [
    "Backend",
    "Chunk",
    "Engine",
    "Lane",
    "LaneEngine",
    "PhaseShape",
    "Plan",
    "Program",
    "Report",
    "RoundOutput",
    "Shared",
    "Steps",
    "Sum",
    "spec_of",
]
