"""The lane engine in JAX: a chunk of clients is one compiled loop, wherever that is fast."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fedreg import tree
from fedreg.engine import Chunk, ClientInputs, Lane, LaneEngine, Report, Shared, Steps, Sum
from fedreg.protocol import Array, Tensors, Tree
from fedreg_jax.executors.compiling import Compiling


class JaxEngine(Compiling, LaneEngine):
    _loop = "compiled"

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "loop": self._loop}

    def compile_lane(self, chunk: Chunk) -> Lane:
        zeros = self.compile(lambda: _zeros(self.program.sum_spec))
        lane = self._compile_loop(chunk, zeros) if self.program.allows_padding else None
        if lane is None:
            self._loop, lane = "stepwise", self._compile_stepwise(chunk, zeros)
        # XLA sets much up at the first call, which must not count as a round's time.
        shared = self._open(np.int32(0), self.program.initial_state)
        self.wait(lane(shared, self.examples, self._one_client(chunk)))
        return lane

    def _compile_loop(self, chunk: Chunk, zeros: Callable[[], Sum]) -> Lane | None:
        """Compile a whole chunk as one loop, unless that would be slow."""
        arguments = (self.program.shared_spec, self.examples, chunk, self.program.sum_spec)
        # The last argument only lends its memory to the sum.
        lowered = self._lower(lambda *given: self._run_chunk(*given[:3]), arguments, [3])
        # On a CPU, XLA's convolution is many times slower inside a loop than outside one.
        if self.backend.device == "cpu" and "stablehlo.convolution" in lowered.as_text():
            return None
        run = self._build(lowered, may_split=self.lanes == 1)
        return lambda *given: run(*given, self._spare(zeros))

    def _one_client(self, spec: Chunk) -> Chunk:
        """Return a chunk in which a client takes one step of each phase."""
        blank: Chunk = tree.map(lambda each: np.zeros(each.shape, each.dtype), spec)
        for shape, steps in zip(self.phases, blank.phases, strict=True):
            if shape.batch_sizes:
                steps.offsets[1:], steps.sizes[0] = 1, shape.batch_sizes[0]
        return blank._replace(clients=np.asarray(1, np.int32))

    def _spare(self, fresh: Callable[[], Sum]) -> Sum:
        try:
            return self.spent.pop()
        except IndexError:
            return fresh()

    def _run_chunk(self, shared: Shared, examples: Tensors, chunk: Chunk) -> tuple[Sum, Report]:
        def client(index: Array, so_far: tuple[Sum, Report]) -> tuple[Sum, Report]:
            total, reports = so_far
            state, inputs = tree.map(lambda each: each[index], (chunk.states, chunk.inputs))
            own, carry = self._begin(shared, state, inputs)

            def step(phase: int, at: Array, carry: Tree) -> Tree:
                return self._step(phase, own, examples, carry, _one_step(chunk.phases[phase], at))

            for phase, steps in enumerate(chunk.phases):
                first, last = steps.offsets[index], steps.offsets[index + 1]
                carry = jax.lax.fori_loop(first, last, functools.partial(step, phase), carry)
            total, report = self._end(own, carry, inputs, total)
            return total, tree.map(lambda all_, one: all_.at[index].set(one), reports, report)

        empty = (_zeros(self.program.sum_spec), _zeros(self.program.report_spec, self.capacity))
        result: tuple[Sum, Report] = jax.lax.fori_loop(0, chunk.clients, client, empty)
        return result

    def _compile_stepwise(self, chunk: Chunk, zeros: Callable[[], Sum]) -> Lane:
        """Compile the steps alone, to be driven from Python. Without padding, one for each size."""
        program, build = self.program, functools.partial(self._build, may_split=self.lanes == 1)
        own, carry, inputs = program.narrow_spec, program.carry_spec, program.inputs_spec
        begin = self.compile(self._begin, program.shared_spec, program.client.initial_state, inputs)
        end = build(self._lower(self._end, (own, carry, inputs, program.sum_spec), [3]))
        compiled = {}
        for phase, (shape, spec) in enumerate(zip(self.phases, chunk.phases, strict=True)):
            blank = tree.map(lambda each: np.zeros((1, *each.shape[1:]), each.dtype), spec)
            for width in (shape.width,) if program.allows_padding else shape.batch_sizes:
                arguments = (own, self.examples, carry, _one_step(blank, 0, width))
                step = functools.partial(self._step, phase)
                compiled[phase, width] = build(self._lower(step, arguments, [2]))

        def run_chunk(shared: Shared, examples: Tensors, chunk: Chunk) -> tuple[Sum, Report]:
            total, reports = zeros(), []
            for client in range(chunk.clients):
                state, inputs = tree.map(operator.itemgetter(client), (chunk.states, chunk.inputs))
                own, carry = begin(shared, state, inputs)
                for phase, steps in enumerate(chunk.phases):
                    for index in range(steps.offsets[client], steps.offsets[client + 1]):
                        width = (
                            steps.rows.shape[1] if program.allows_padding else steps.sizes[index]
                        )
                        batch = _one_step(steps, index, width)
                        carry = compiled[phase, width](own, examples, carry, batch)
                total, report = end(own, carry, inputs, total)
                reports.append(tree.map(np.asarray, report))
            return total, tree.map(lambda *each: np.stack(each), *reports)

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
        self, own: Shared, carry: Tree, inputs: ClientInputs, total: Sum
    ) -> tuple[Sum, Report]:
        usable, term, report = self.program.client.end(own, carry, inputs)
        return self.program.client.add(total, usable, term, inputs), report


def _one_step(steps: Steps, index: Array, width: int | None = None) -> Tree:
    rows, noise = tree.map(lambda each: each[index][:width], (steps.rows, steps.noise))
    return rows, steps.sizes[index], steps.seeds[index], noise


def _zeros(specs: Tree, *leading: int) -> Tree:
    return tree.map(lambda spec: jnp.zeros((*leading, *spec.shape), spec.dtype), specs)
