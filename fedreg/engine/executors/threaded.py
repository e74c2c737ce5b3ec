"""The engine for a CPU: a thread, or lane, for each core, in which clients take turns."""

import collections
import math
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np

from fedreg import tree
from fedreg.engine.backend import Backend, RoundOutput
from fedreg.engine.executors.base import CompiledEngine, Reports
from fedreg.engine.executors.packing import HEADROOM, Chunk, Packer, assign
from fedreg.engine.plan import PhaseShape, Plan
from fedreg.engine.program.records import Report, ServerState, Shared, Sum
from fedreg.engine.program.round import Program
from fedreg.machine import cores
from fedreg.protocol import Tensors, Tree

MOST_CLIENTS = 256
MOST_BYTES = 64 << 20
Lane: TypeAlias = Callable[[Shared, Tensors, Chunk], tuple[Sum, Report]]
"""From (shared, examples, chunk) to the chunk's sum and its clients' reports, stacked."""


class LaneEngine(CompiledEngine):
    """All of a lane engine that is not a framework's own: a subclass compiles, and loops a chunk.

    Which client goes to which lane depends on the plan alone, and the lanes' sums are added in a
    fixed order. So the threads' timing never changes a result.
    """

    def __init__(
        self,
        backend: Backend,
        program: Program,
        examples: Tensors,
        phases: Sequence[PhaseShape],
        execution: str,
    ) -> None:
        started = time.perf_counter()
        if execution not in ("sequential", "lanes"):
            execution = "lanes" if backend.device == "cpu" else "sequential"
        self._execution = execution
        self.lanes = max(1, min(cores(), program.cohort_size)) if execution == "lanes" else 1
        super().__init__(backend, program, phases)
        self.examples = backend.put(examples)
        self._pool = ThreadPoolExecutor(max(1, self.lanes - 1), thread_name_prefix="fedreg-lane")
        per_client = tree.leaves((program.report_spec, program.inputs_spec))
        affordable = MOST_BYTES // sum(spec.nbytes for spec in per_client)
        share = math.ceil(HEADROOM * program.cohort_size / self.lanes)
        self.capacity = max(1, min(share, affordable, MOST_CLIENTS))
        self._packer = Packer(program, phases, self.capacity)
        self.spent: collections.deque[Sum] = collections.deque(maxlen=2 * self.lanes)
        """Sums that are done with. A lane may reuse one: large new arrays cost page faults."""
        self._lane = self.compile_lane(self._packer.spec)
        self.compile_s = time.perf_counter() - started

    @abstractmethod
    def compile_lane(self, chunk: Chunk) -> Lane:
        """Compile now all that a chunk of this shape can need. The result runs on many threads."""

    def describe(self) -> dict[str, Any]:
        return {"execution": self._execution, "threads": self.lanes}

    def round(self, state: ServerState, client_states: Sequence[Tree], plan: Plan) -> RoundOutput:
        shared = self._open(np.int32(plan.round), state)
        reports = Reports(self.program, client_states)

        def run_lane(members: Sequence[int]) -> Sum:
            total: Sum = self._zero
            for group, chunk in self._packer.chunks(plan, members, client_states):
                part, report = self._lane(shared, self.examples, chunk)
                total = part if total is self._zero else self._merge(total, part)
                reports.take(group, report)
            return total

        first, *others = assign(plan.steps, self.lanes)
        running = [self._pool.submit(run_lane, members) for members in others]
        sums = [run_lane(first), *(lane.result() for lane in running)]
        output = self._conclude(state, plan, shared, sums, reports)
        self.spent.extend(each for each in sums if each is not self._zero)
        return output
