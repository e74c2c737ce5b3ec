"""The lane engine in JAX: a chunk of clients is one compiled loop, wherever that is fast."""

import bisect
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from fedreg import tree
from fedreg.engine.executors.packing import Chunk
from fedreg.engine.executors.threaded import Lane, LaneEngine
from fedreg.engine.plan import ClientInputs, PhaseShape, Steps
from fedreg.engine.program.records import Report, Shared, Sum
from fedreg.protocol import Array, Tensors, Tree
from fedreg_jax import layouts
from fedreg_jax.executors.compiling import Compiling, build

Compiled: TypeAlias = Callable[[Tree, Shared, Tensors, Chunk, Array, Sum], tuple[Sum, Report]]
"""A `Lane` that takes the run-time values first, and last whether to add to a sum, and that sum.

A sum that is not added to only lends its memory to the result.
"""


class JaxEngine(Compiling, LaneEngine):
    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "loop": self._loop}

    def compile_lane(self, chunk: Chunk) -> Lane:
        program, spec = self.program, self.program.sum_spec
        name = "lane", self.lanes == 1, tuple(tuple(self._widths(shape)) for shape in self.phases)
        self._loop, lane = program.builds.once(
            name, (program.shared_spec, self.examples, chunk, spec), lambda: self._compile(chunk)
        )
        values, spent, put = self.run_time_values, self.spent, self.backend.put

        def run(shared: Shared, examples: Tensors, chunk: Chunk, total: Sum | None) -> Tree:
            if total is not None:
                return lane(values, shared, examples, chunk, np.True_, total)
            try:
                spare = spent.pop()
            except IndexError:
                spare = put(tree.map(lambda each: np.empty(each.shape, each.dtype), spec))
            return lane(values, shared, examples, chunk, np.False_, spare)

        return run

    def _compile(self, chunk: Chunk) -> tuple[str, Compiled]:
        program, device = self.program, self.backend.device
        if program.allows_padding:
            arguments = program.shared_spec, self.examples, chunk, np.True_, program.sum_spec
            lowered = self._lower_lane(self._run_chunk, arguments, donate=4)
            if device != "cpu" or not layouts.is_slow_in_a_loop(lowered.as_text()):
                return "compiled", self._build_lane(lowered)
        return "stepwise", self._compile_stepwise(chunk)

    def _lower_lane(
        self, function: Callable[..., Tree], arguments: Tree, donate: int | None = None
    ) -> Any:
        """Lower a function, with the run-time values before its arguments."""
        is_cpu = self.backend.device == "cpu"
        return self._lower_clients(
            self.program.parts.taking_values(function),
            (self.run_time_values, *arguments),
            "fused" if is_cpu else "native",
            [layouts.channels_last, layouts.wide_gradients] if is_cpu else [],
            () if donate is None else [1 + donate],
        )

    def _build_lane(self, lowered: Any) -> Callable[..., Tree]:
        return build(self.backend.device, lowered, may_split=self.lanes == 1)

    def _widths(self, shape: PhaseShape) -> Sequence[int]:
        return (shape.width,) if self.program.allows_padding else shape.batch_sizes

    def _run_chunk(
        self, shared: Shared, examples: Tensors, chunk: Chunk, adds: Array, total: Sum
    ) -> tuple[Sum, Report]:
        def client(index: Array, so_far: tuple[Sum, Report]) -> tuple[Sum, Report]:
            total, reports = so_far
            state, inputs = tree.map(lambda each: each[index], (chunk.states, chunk.inputs))
            own, carry = self._begin(shared, state, inputs)

            def step(phase: int, at: Array, carry: Tree) -> Tree:
                return self._step(phase, own, examples, carry, _one_step(chunk.phases[phase], at))

            for phase, steps in enumerate(chunk.phases):
                first, last = steps.offsets[index], steps.offsets[index + 1]
                carry = jax.lax.fori_loop(first, last, functools.partial(step, phase), carry)
            total, report = self._end(own, state, carry, inputs, total)
            return total, tree.map(lambda all_, one: all_.at[index].set(one), reports, report)

        empty = _kept_if(adds, total), _zeros(self.program.report_spec, self.capacity)
        result: tuple[Sum, Report] = jax.lax.fori_loop(0, chunk.clients, client, empty)
        return result

    def _compile_stepwise(self, chunk: Chunk) -> Compiled:
        """Compile the steps alone, to be driven from Python. Without padding, one for each size."""
        program, capacity = self.program, self.capacity
        all_widths = list(map(self._widths, self.phases))
        own, carry, inputs = program.narrow_spec, program.carry_spec, program.inputs_spec

        def compile(function: Callable[..., Tree], *specs: Tree, donate: int | None = None) -> Any:
            return self._build_lane(self._lower_lane(function, specs, donate))

        state = program.client.initial_state
        begin = compile(self._begin, program.shared_spec, state, inputs)
        end = compile(self._end, own, state, carry, inputs, program.sum_spec, donate=4)
        compiled = {}
        for phase, (shape, spec) in enumerate(zip(self.phases, chunk.phases, strict=True)):
            blank = tree.map(lambda each: np.zeros((1, *each.shape[1:]), each.dtype), spec)
            for width in self._widths(shape):
                arguments = own, self.examples, carry, _one_step(blank, 0, width)
                step = functools.partial(self._step, phase)
                compiled[phase, width] = compile(step, *arguments, donate=2)
        kept_if = self.compile(_kept_if, np.True_, program.sum_spec)
        # On a GPU the reports stay there.
        stack = self.compile(_stacked, *[program.report_spec] * capacity)

        def run_chunk(
            values: Tree, shared: Shared, examples: Tensors, chunk: Chunk, adds: Array, total: Sum
        ) -> tuple[Sum, Report]:
            total, reports = kept_if(adds, total), []
            for client in range(chunk.clients):
                state, inputs = tree.map(operator.itemgetter(client), (chunk.states, chunk.inputs))
                own, carry = begin(values, shared, state, inputs)
                for phase, steps in enumerate(chunk.phases):
                    widths = all_widths[phase]
                    for index in range(steps.offsets[client], steps.offsets[client + 1]):
                        width = widths[bisect.bisect_left(widths, steps.sizes[index])]
                        batch = _one_step(steps, index, width)
                        carry = compiled[phase, width](values, own, examples, carry, batch)
                total, report = end(values, own, state, carry, inputs, total)
                reports.append(report)
            return total, stack(*reports, *[report] * (capacity - len(reports)))

        return run_chunk

    def _begin(self, shared: Shared, state: Tree, inputs: ClientInputs) -> tuple[Shared, Tree]:
        own = self.program.client.narrow(shared, inputs)
        return own, self.program.client.begin(own, state, inputs)

    def _step(self, phase: int, own: Shared, examples: Tensors, carry: Tree, step: Tree) -> Tree:
        rows, size, seed, noise = step
        batch = {k: column.at[rows].get(mode="promise_in_bounds") for k, column in examples.items()}
        mask = (jnp.arange(len(rows)) < size).astype(jnp.float32)
        batch = {**batch, **noise, "mask": mask, "seed": seed}
        return self.program.client.step(phase, own, carry, batch)

    def _end(
        self, own: Shared, state: Tree, carry: Tree, inputs: ClientInputs, total: Sum
    ) -> tuple[Sum, Report]:
        usable, term, report = self.program.client.end(own, state, carry, inputs)
        return self.program.client.sum.add(total, usable, term, inputs), report


def _one_step(steps: Steps, index: Array, width: int | None = None) -> Tree:
    rows, noise = tree.map(lambda each: each[index][:width], (steps.rows, steps.noise))
    return rows, steps.sizes[index], steps.seeds[index], noise


def _kept_if(adds: Array, total: Sum) -> Tree:
    return tree.map(lambda each: jnp.where(adds, each, 0), total)


def _stacked(*reports: Report) -> Tree:
    return tree.map(lambda *each: jnp.stack(each), *reports)


def _zeros(specs: Tree, *leading: int) -> Tree:
    return tree.map(lambda spec: jnp.zeros((*leading, *spec.shape), spec.dtype), specs)
