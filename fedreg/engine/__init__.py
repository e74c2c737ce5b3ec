"""What a back end is made of. The names in `__all__` are public."""

from fedreg.engine.backend import Backend, Engine, RoundOutput
from fedreg.engine.executors.choosing import choose_engine
from fedreg.engine.executors.eager import EagerEngine
from fedreg.engine.executors.packing import Chunk
from fedreg.engine.executors.stacks import Stack
from fedreg.engine.executors.threaded import Lane, LaneEngine
from fedreg.engine.executors.vectorized import VectorEngine
from fedreg.engine.plan import ClientInputs, PhaseShape, Plan, Steps
from fedreg.engine.program.records import Report, ServerState, Shared, Status, Sum, Summaries
from fedreg.engine.program.round import Program
from fedreg.engine.program.validation import spec_of
from fedreg.errors import NotOnBackend

__all__ = [
    "Backend",
    "Chunk",
    "ClientInputs",
    "EagerEngine",
    "Engine",
    "Lane",
    "LaneEngine",
    "NotOnBackend",
    "PhaseShape",
    "Plan",
    "Program",
    "Report",
    "RoundOutput",
    "ServerState",
    "Shared",
    "Stack",
    "Status",
    "Steps",
    "Sum",
    "Summaries",
    "VectorEngine",
    "choose_engine",
    "spec_of",
]
