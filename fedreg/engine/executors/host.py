"""The engine for clients that run on the host. Each lane is a process, where that is possible.

Such code draws from the process's global generators, and holds Python's lock, so threads won't do.
"""

import functools
import math
import operator
import queue
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg import tree
from fedreg.engine.backend import Backend
from fedreg.engine.executors.eager import EagerEngine
from fedreg.engine.executors.forks import Died, Fork
from fedreg.engine.executors.packing import Chunk
from fedreg.engine.executors.reports import Trained
from fedreg.engine.executors.threaded import Lane
from fedreg.engine.plan import Memos, PhaseShape, Plan, Steps
from fedreg.engine.program import host_server
from fedreg.engine.program.host_client import HostCalls, Source
from fedreg.engine.program.records import Report, ServerState, Shared, Sum
from fedreg.engine.program.round import Program
from fedreg.engine.program.validation import as_arrays
from fedreg.errors import InputError, PartError
from fedreg.machine import cores
from fedreg.protocol import HostOutput, Tensors, Tree
from fedreg.protocol.host import EXAMPLES

STEP_ROWS = 20
"""So many rows are taken to cost as much as setting a client up does."""


class HostEngine(EagerEngine):
    """A client's steps are one call on the host. All that comes after them is as for any other."""

    def __init__(
        self,
        backend: Backend,
        program: Program,
        source: Source,
        phases: Sequence[PhaseShape],
        execution: str,
        sizes: NDArray[Any],
    ) -> None:
        """`sizes` has each client's number of rows."""
        self._source, self._sizes, self._calls = source, sizes, HostCalls(backend, program)
        self._forks: list[Fork] = []
        self._idle = queue.SimpleQueue[Fork]()
        self._pace: int | None = None
        self._memos = Memos({}, {})
        if execution != "eager" and not (sys.platform == "linux" and backend.forkable()):
            execution = "sequential"
        super().__init__(backend, program, {}, phases, execution)
        self._threads = max(1, cores() // self.lanes)

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "loop": "host"}

    def rehearse(self, plan: Plan, must_keep_pace: bool) -> int:
        """Try the plan's one client. Return how many passes it makes for each that is planned.

        If it `must_keep_pace`, every client is then held to that number.
        """
        started, program, paces = time.perf_counter(), self.program, [1]
        (steps,), inputs = plan.work([0])
        inputs = self.backend.put(tree.map(operator.itemgetter(0), inputs))
        source, passes = self._source._replace(redraw=None), _passes(steps, 0)
        cohort = np.sort((plan.clients + np.arange(program.cohort_size)) % len(self._sizes))

        def train(seed: int, round: int = 1) -> HostOutput:
            own = self._narrow(self.opened(program.initial_state, round), inputs)
            state, orders = program.client.initial_state, [np.roll(p, round - 1) for p in passes]
            _, told = host_server.instructed(
                program.ctx, program.parts, program.initial_state, plan, cohort
            )
            carry = self._calls.carry(source, own, state, inputs, orders, [seed], told.memos)
            paces.append(math.ceil(carry.metrics[EXAMPLES].total / sum(map(len, passes))))
            return carry

        if passes and self._execution != "eager":  # A debugger would stop in it.
            blame = program.parts.blame("client_update", "train")
            with self.backend.on_threads(self._threads), blame:
                program.parts["client_update"].rehearse(program.ctx, train)
        self._pace = paces[-1] if must_keep_pace else None
        self.compile_s += time.perf_counter() - started
        return paces[-1]

    def compile_lane(self, chunk: Chunk) -> Lane:
        client, put, xp = self.program.client, self.backend.put, self.backend.xp
        self._narrow = self.compile(client.narrow)

        def end(own: Shared, state: Tree, carry: Tree, inputs: Any, total: Sum) -> Tree:
            usable, term, report = client.end(own, state, as_arrays(xp, carry), inputs)
            return client.sum.add(total, bool(usable) or usable, term, inputs), report

        ended = self.compile(end)

        def lane(shared: Shared, _: Tensors, chunk: Chunk, so_far: Sum | None) -> Tree:
            total, reports, (steps,) = so_far or self._zero, [], chunk.phases
            with self.backend.on_threads(self._threads):
                for index in range(int(chunk.clients)):
                    taken = tree.map(operator.itemgetter(index), (chunk.states, chunk.inputs))
                    state, inputs = put(taken)
                    own, passes = self._narrow(shared, inputs), _passes(steps, index)
                    seeds = steps.seeds[steps.offsets[index]].tolist() if passes else []
                    carry = self._calls.carry(
                        self._source, own, state, inputs, passes, seeds, self._memos
                    )
                    self._require_pace(carry, passes)
                    total, report = ended(own, state, carry, inputs, total)
                    reports.append(report)
            return total, tree.map(lambda *each: np.stack(each), *reports)

        return lane

    def _require_pace(self, carry: HostOutput, passes: Sequence[NDArray[Any]]) -> None:
        """A pass may leave out a short last batch."""
        read, planned = carry.metrics[EXAMPLES].total, sum(map(len, passes))
        if self._pace and planned and not self._pace / 2 < read / planned <= self._pace:
            raise InputError(
                f"A client was expected to read {self._pace * planned:,} examples, but "
                f"{self.program.parts.labels['client_update']} read {read:,}. With devices or "
                "mode=central, all clients must make equally many whole passes over their rows."
            )

    def _steps_of(self, plan: Plan) -> NDArray[Any]:
        return np.asarray(plan.steps * self._sizes[plan.clients, None] / STEP_ROWS)

    def _train_clients(self, shared: Shared, states: Sequence[Any], plan: Plan) -> Trained:
        if self.lanes > 1 and not self._forks:
            started, self._idle = time.perf_counter(), queue.SimpleQueue()
            self._forks = [Fork(self._in_a_fork) for _ in range(self.lanes)]
            for each in self._forks:
                self._idle.put(each)
            self.compile_s += time.perf_counter() - started
        self._memos = plan.memos
        try:
            return super()._train_clients(shared, states, plan)
        except BaseException:  # The others may be in the middle of a call.
            while self._forks:
                self._forks.pop().close()
            raise

    def _run(
        self, shared: Shared, states: Tree, chunk: Chunk, total: Sum | None
    ) -> tuple[Sum, Report]:
        if self.lanes == 1:
            return super()._run(shared, states, chunk, total)
        idle, first = self._idle, self.program.initial_state.weights
        # A copy has the first weights already, and the frozen ones never become others.
        changed = {k: v for k, v in shared.broadcast.weights.items() if v is not first.get(k)}
        shared = shared._replace(broadcast=shared.broadcast._replace(weights=changed))
        clients, (down, up) = set(chunk.inputs.facts.counts[:, 0].tolist()), self._memos
        memos = Memos({client: down[client] for client in clients & down.keys()}, {})
        fork = idle.get()
        try:
            (total, report), answers = fork(
                memos, *tree.map(np.asarray, (shared, states, chunk, total))
            )
        except Died as error:
            label = self.program.parts.labels["client_update"]
            raise PartError(f"while {label} was in train, its process died ({error}).") from None
        finally:
            idle.put(fork)
        up.update(answers)
        return self.backend.put(total), report

    def _in_a_fork(
        self, memos: Memos, shared: Shared, states: Tree, chunk: Chunk, total: Sum | None
    ) -> Tree:
        self._memos = memos
        weights = self.program.initial_state.weights | shared.broadcast.weights
        weights = {name: weights[name] for name in self.program.shared_spec.broadcast.weights}
        shared = shared._replace(broadcast=shared.broadcast._replace(weights=weights))
        shared, total = self.backend.put((shared, total))
        return tree.map(np.asarray, super()._run(shared, states, chunk, total)), memos.up

    def _serve(self, call: Any, state: ServerState, received: Any, plan: Plan, *more: Any) -> Any:
        """If the server trains as a client would, that too is done on the host, beforehand."""
        if (work := plan.server_work) and work.inputs:
            inputs = self.backend.put(work.inputs)
            own = self._narrow(self.opened(state, plan.round), inputs)
            (stretches,) = work.phases
            passes = [rows[:n] for s in stretches for rows, n in zip(s.rows, s.sizes, strict=True)]
            source = Source(tree.map(np.asarray, work.rows), self._source.batching)
            seeds, fresh = stretches[0].seeds[0].tolist(), self.program.client.initial_state
            carry = self._calls.carry(source, own, fresh, inputs, passes, seeds, Memos({}, {}))
            carry = self.compile(functools.partial(as_arrays, self.backend.xp))(carry)
            plan = replace(plan, server_work=work._replace(phases=(), carry=carry))
        return super()._serve(call, state, received, plan, *more)


def _passes(steps: Steps, client: int) -> list[NDArray[Any]]:
    """Return one client's rows in the order of each planned pass, which is one step."""
    own = range(steps.offsets[client], steps.offsets[client + 1])
    return [steps.rows[at, : steps.sizes[at]] for at in own]
