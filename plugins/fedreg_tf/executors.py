"""The lane engine and the vectorized engine in TensorFlow, and their stacks on the device."""

import contextlib
import functools
import math
import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from numpy.typing import NDArray

from fedreg import tree
from fedreg.engine import Backend
from fedreg.engine.executors.packing import Chunk
from fedreg.engine.executors.stacks import Stack
from fedreg.engine.executors.threaded import Lane, LaneEngine
from fedreg.engine.executors.vectorized import VectorEngine, choose_engine
from fedreg.engine.plan import ClientInputs, Steps
from fedreg.engine.program.records import Report, Shared, Sum
from fedreg.engine.program.round import Program
from fedreg.protocol import Array, Tensors, Tree
from fedreg_tf import graphs, sorting

MEMORY = {"cpu": 2 << 30, "gpu": 8 << 30}
"""TensorFlow doesn't tell what a device has. Too high a guess only costs a few more traces."""


def device_name(backend: Backend) -> str:
    """Return TensorFlow's name for the back end's device."""
    return f"/{backend.device.upper()}:0"


class Compiling:
    """The part of an engine that traces graphs for the back end's device."""

    has_stacks = True
    backend: Backend
    program: Program

    def compile(self, function: Callable[..., Tree], *arguments: Tree) -> Callable[..., Tree]:
        if self.backend.device == "cpu":
            return self.compile_for_host(function, *arguments)
        return graphs.compile_on(device_name(self.backend), function, arguments)

    def compile_for_host(
        self, function: Callable[..., Tree], *arguments: Tree
    ) -> Callable[..., Tree]:
        return graphs.compile_on("/CPU:0", sorting.with_networks(function), arguments)

    def wait(self, arrays: Tree) -> None:
        if self.backend.device == "gpu":
            tf.test.experimental.sync_devices()

    def memory(self) -> int:
        return MEMORY[self.backend.device]

    def device_stack(self, spec: Tree, rows: int) -> Stack:
        return DeviceStack(device_name(self.backend), spec, rows)

    def _compile_clients(
        self, function: Callable[..., Tree], arguments: Tree, xla: bool = False
    ) -> Callable[..., Tree]:
        """Compile the clients' work, in the run's precision."""
        tf32 = self.program.ctx.precision == "tf32"
        return graphs.compile_on(device_name(self.backend), function, arguments, xla, tf32)


class DeviceStack(Stack):
    def __init__(self, device: str, spec: Tree, rows: int) -> None:
        self._device = device
        with tf.device(device):
            self._arrays = tree.map(
                lambda s: tf.Variable(tf.zeros((rows, *s.shape), s.dtype)), spec
            )

    def write(self, rows: NDArray[Any], stacked: Tree) -> None:
        with tf.device(self._device):
            for variable, new in zip(tree.leaves(self._arrays), tree.leaves(stacked), strict=True):
                variable.scatter_nd_update(rows[:, None], new[: len(rows)])

    def read(self, rows: NDArray[Any]) -> Tree:
        with tf.device(self._device):
            return tree.map(lambda variable: variable.sparse_read(rows), self._arrays)

    def whole(self) -> Tree:
        with tf.device(self._device):
            return tree.map(tf.convert_to_tensor, self._arrays)


TINY_STEP = 1_000_000
"""Up to so many weights times examples, a step's time goes to dispatching, which XLA saves."""
MANY_STEPS = 100
"""With fewer in a round, XLA hardly earns back the second that it takes to compile."""
UNFIT_FOR_XLA = "Conv|Stateless(?!While|If|Case)"
"""It convolves slowly in a loop, and draws other random numbers. It also skips side effects."""
INDEXING = "Gather|Scatter|Segment"
"""XLA doesn't report an index that is out of range."""


class TensorFlowEngine(Compiling, LaneEngine):
    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "loop": self._loop}

    def compile_lane(self, chunk: Chunk) -> Lane:
        program, values = self.program, self.run_time_values
        arguments = values, program.shared_spec, self.examples, chunk, program.sum_spec
        run = program.parts.taking_values(self._run_chunk)
        is_tiny = self.backend.device == "cpu" and program.allows_padding and self._has_tiny_steps()

        def compile() -> tuple[str, Callable[..., Tree]]:
            # What XLA can't take runs as a graph, which reports a part's faults too.
            with contextlib.suppress(Exception):
                if is_tiny and self._suits_xla(chunk):
                    return "compiled", self._compile_clients(run, arguments, xla=True)
            return "graph", self._compile_clients(run, arguments)

        self._loop, lane = program.builds.once(("lane", is_tiny), arguments, compile)
        zero = self._zero
        return lambda shared, rows, chunk, total: lane(values, shared, rows, chunk, total or zero)

    def _has_tiny_steps(self) -> bool:
        specs = self.program.narrow_spec.broadcast.weights.values()
        weights = sum(math.prod(spec.shape) for spec in specs)
        steps = self.program.cohort_size * sum(phase.mean_steps for phase in self.phases)
        return steps >= MANY_STEPS and all(weights * p.width <= TINY_STEP for p in self.phases)

    def _suits_xla(self, chunk: Chunk) -> bool:
        """Return whether the parts' own operations mean the same in XLA, and are fast there."""
        program, client = self.program, self.program.client

        def parts(own: Shared, state: Tree, inputs: ClientInputs, batches: list[Tensors]) -> Tree:
            carry = client.begin(own, state, inputs)
            for phase, batch in enumerate(batches):
                carry = client.step(phase, own, carry, batch)
            return client.end(own, state, carry, inputs)

        def batches(examples: Tensors, chunk: Chunk) -> list[Tensors]:
            return [_batch(examples, steps, tf.constant(0), True) for steps in chunk.phases]

        specs = self.backend.shapes(batches, self.examples, chunk)
        arguments = program.narrow_spec, client.initial_state, program.inputs_spec, specs
        found = graphs.operations(parts, arguments)
        # A declared table's indices have been checked.
        unfit = UNFIT_FOR_XLA if program.parts.model.tables() else f"{UNFIT_FOR_XLA}|{INDEXING}"
        return not any(each.is_stateful or re.search(unfit, each.name) for each in found)

    def _run_chunk(
        self, shared: Shared, examples: Tensors, chunk: Chunk, total: Sum
    ) -> tuple[Sum, Report]:
        program, padded = self.program.client, self.program.allows_padding

        def client(index: Array, so_far: Tree) -> Tree:
            total, reports = so_far
            state, inputs = tree.map(lambda x: tf.gather(x, index), (chunk.states, chunk.inputs))
            own = program.narrow(shared, inputs)
            carry = program.begin(own, state, inputs)
            for phase, steps in enumerate(chunk.phases):

                def step(at: Array, carry: Tree, phase: int = phase, steps: Steps = steps) -> Tree:
                    return program.step(phase, own, carry, _batch(examples, steps, at, padded))

                carry = graphs.loop(steps.offsets[index], steps.offsets[index + 1], step, carry)
            usable, term, report = program.end(own, state, carry, inputs)
            reports = tree.map(lambda all_, one: all_.write(index, one), reports, report)
            return program.sum.add(total, usable, term, inputs), reports

        reports = tree.map(
            lambda spec: tf.TensorArray(spec.dtype, self.capacity, element_shape=spec.shape),
            self.program.report_spec,
        )
        total, reports = graphs.loop(tf.constant(0), chunk.clients, client, (total, reports))
        return total, tree.map(lambda each: each.stack(), reports)


def _batch(examples: Tensors, steps: Steps, index: Array, padded: bool) -> Tensors:
    rows, size, seed, noise = tree.map(lambda each: tf.gather(each, index), steps[1:])
    if not padded:
        rows, noise = tree.map(lambda each: each[: tf.maximum(size, 1)], (rows, noise))
    mask = tf.cast(tf.range(rows.shape[0] or tf.size(rows)) < size, tf.float32)
    columns = {name: tf.gather(column, rows) for name, column in examples.items()}
    return {**columns, **noise, "mask": mask, "seed": seed}


class TensorFlowVectorEngine(Compiling, VectorEngine):
    def vectorize(self, function: Callable[..., Tree], *stacked: Tree) -> Tree:
        return graphs.vectorized(function, stacked, may_loop=False)

    def loop(self, count: Array, body: Callable[[Array, Tree], Tree], carry: Tree) -> Tree:
        return graphs.loop(tf.constant(0), count, body, carry)

    def compile_chunk(self, function: Callable[..., Tree], *specs: Tree) -> Callable[..., Tree]:
        return self._compile_clients(function, specs)

    def scatter_rows(self, stacked: Array, rows: Array, values: Array) -> Array:
        return tf.tensor_scatter_nd_update(stacked, rows[:, None], values)

    def is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, tf.errors.ResourceExhaustedError)


engine: Any = functools.partialmethod(
    choose_engine, vectorized=TensorFlowVectorEngine, lanes=TensorFlowEngine
)
"""The back end's method of that name."""
