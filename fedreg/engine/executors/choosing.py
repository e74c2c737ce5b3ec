"""Choosing between the threaded and the vectorized engine."""

import textwrap
from collections.abc import Sequence

from fedreg.engine.backend import Backend, Engine
from fedreg.engine.executors.threaded import LaneEngine
from fedreg.engine.executors.vectorized import VectorEngine
from fedreg.engine.plan import PhaseShape
from fedreg.engine.program.round import Program
from fedreg.protocol import Tensors


def choose_engine(
    backend: Backend,
    program: Program,
    examples: Tensors,
    phases: Sequence[PhaseShape],
    execution: str,
    *,
    vectorized: type[VectorEngine],
    lanes: type[LaneEngine],
) -> Engine:
    """Return the engine that `execution` names. What can't be vectorized runs in lanes."""
    reason = None
    if execution == "vectorized" or (execution == "auto" and backend.device == "gpu"):
        reason = "its batches can't be padded"
        try:
            if program.allows_padding:
                return vectorized(backend, program, examples, phases)
        except Exception as error:  # If a part is at fault, the lanes will say so.
            reason = textwrap.shorten(f"{type(error).__name__}: {error}", 200)
    engine = lanes(backend, program, examples, phases, execution)
    if reason:
        engine.notes = [
            f"It is not vectorized, but runs as {engine.describe()['execution']}: {reason}."
        ]
    return engine
