"""The engine for a CPU: a thread, or lane, for each core, in which clients take turns."""

import collections
import contextlib
import math
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

from numpy.typing import NDArray

from fedreg.engine.backend import Backend, RoundOutput
from fedreg.engine.executors.base import ChunkEngine
from fedreg.engine.executors.packing import HEADROOM, Chunk, Packer, assign
from fedreg.engine.executors.reports import Trained
from fedreg.engine.executors.stacks import nbytes
from fedreg.engine.plan import PhaseShape, Plan
from fedreg.engine.program.records import Report, ServerState, Shared, Sum
from fedreg.engine.program.round import Program
from fedreg.machine import cores
from fedreg.protocol import Tensors, Tree

MOST_CLIENTS = 256
MOST_BYTES = 30 << 20
"""Of a chunk's reports and noise. From 32 MB on, glibc asks the system for new pages each time."""
Lane: TypeAlias = Callable[[Shared, Tensors, Chunk, Sum | None], tuple[Sum, Report]]
"""From (shared, examples, chunk, any sum so far) to the new sum and the chunk's stacked reports.

It may overwrite the sum that it gets.
"""


class LaneEngine(ChunkEngine):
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
        if execution not in ("sequential", "lanes", "eager"):
            execution = "lanes" if backend.device == "cpu" else "sequential"
        self._execution = execution
        self.lanes = max(1, min(cores(), program.cohort_size)) if execution == "lanes" else 1
        super().__init__(backend, program, phases)
        self.examples = backend.put(examples)
        self._pool = ThreadPoolExecutor(max(1, self.lanes - 1), thread_name_prefix="fedreg-lane")
        redrawn = (
            p.mean_steps * p.width for n, p in enumerate(phases) if program.client.redraws(n)
        )
        fresh = int(4 * math.prod(program.ctx.data.input_shape) * sum(redrawn))
        affordable = MOST_BYTES // (nbytes((program.report_spec, program.inputs_spec)) + fresh)
        share = math.ceil(HEADROOM * program.cohort_size / self.lanes)
        self.capacity = max(1, min(share, affordable, MOST_CLIENTS))
        self._device_turn: Any = contextlib.nullcontext()
        if self.has_stacks and backend.device == "gpu":
            self._device_turn = threading.Lock()
            _, self.capacity = self._allot(self.memory(), self.capacity)
        self._packer = Packer(program, phases, self.capacity)
        self.spent: collections.deque[Sum] = collections.deque(maxlen=2 * self.lanes)
        """Sums that are done with. A lane may reuse one: large new arrays cost page faults."""
        self._lane = self.compile_lane(self._packer.spec)
        if self.has_stacks:  # An engine that compiles nothing has nothing to set up.
            chunk = self._packer.rehearsal(1)
            self._rehearse(
                1, self.capacity, lambda shared, own: self._run(shared, own, chunk, None)
            )
        self.compile_s = time.perf_counter() - started

    @abstractmethod
    def compile_lane(self, chunk: Chunk) -> Lane:
        """Compile now all that a chunk of this shape can need. The result runs on many threads."""

    def describe(self) -> dict[str, Any]:
        found = {"execution": self._execution, "threads": self.lanes}
        return found | (self._placement() if self.backend.device == "gpu" else {})

    def round(self, state: ServerState, client_states: Sequence[Tree], plan: Plan) -> RoundOutput:
        trained = self._train_clients(self.opened(state, plan.round), client_states, plan)
        output = self._conclude(state, plan, trained)
        self._recycle(trained)
        return output

    def _recycle(self, trained: Trained) -> None:
        self.spent.extend(each for each in trained.sums if each is not self._zero)

    def _train_clients(self, shared: Shared, states: Sequence[Any], plan: Plan) -> Trained:
        reports = self._reports(states)

        def run_lane(members: Sequence[int]) -> Sum:
            total = None
            for group, chunk in self._packer.chunks(plan, members):
                with self._device_turn:
                    own = reports.states_of(group, self.capacity)
                total, report = self._run(shared, own, chunk, total)
                self.wait(report.summary)
                with self._device_turn:
                    reports.take(group, report)
            return self._zero if total is None else total

        first, *others = assign(self._steps_of(plan), self.lanes)
        running = [self._pool.submit(run_lane, members) for members in others]
        return Trained(shared, [run_lane(first), *(lane.result() for lane in running)], reports)

    def _steps_of(self, plan: Plan) -> NDArray[Any]:
        """Return the work of each of the cohort in each phase, by which the lanes are balanced."""
        return plan.steps

    def _run(
        self, shared: Shared, states: Tree, chunk: Chunk, total: Sum | None
    ) -> tuple[Sum, Report]:
        return self._lane(shared, self.examples, chunk._replace(states=states), total)
