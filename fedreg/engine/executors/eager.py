"""The engine that compiles nothing: Python loops over clients and batches, and calls the parts."""

import operator
from collections.abc import Callable

import numpy as np

from fedreg import tree
from fedreg.engine.executors.packing import Chunk
from fedreg.engine.executors.threaded import Lane, LaneEngine
from fedreg.engine.plan import ClientInputs
from fedreg.engine.program.client import ClientProgram
from fedreg.engine.program.records import Report, Shared, Sum
from fedreg.protocol import Array, Tensors, Tree


class EagerEngine(LaneEngine):
    """Lanes for any back end whose `xp` computes at once. The parts then see real values."""

    pads = True
    """Whether a short batch is padded where the program allows that, as compiled code has it."""

    def compile(self, function: Callable[..., Tree], *arguments: Tree) -> Callable[..., Tree]:
        return self.backend.uncompiled(function)

    def step_function(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """As `compile`, for a function of a client's, whose arguments are all on the device."""
        return self.compile(function)

    def compile_lane(self, chunk: Chunk) -> Lane:
        client, xp, put = self.program.client, self.backend.xp, self.backend.put
        zero, capacity, pads = self._zero, self.capacity, self.pads and self.program.allows_padding

        def begin(shared: Shared, state: Tree, inputs: ClientInputs) -> tuple[Shared, Tree]:
            own = client.narrow(shared, inputs)
            return own, client.begin(own, state, inputs)

        def end(
            own: Shared, state: Tree, carry: Tree, inputs: ClientInputs, total: Sum
        ) -> tuple[Sum, Report]:
            usable, term, report = client.end(own, state, carry, inputs)
            if self.backend.device == "cpu" and usable:  # A GPU would have to be waited for.
                usable = True
            return client.sum.add(total, usable, term, inputs), report

        def stacked(*each: Array) -> Array:
            return xp.stack([*each, *[each[-1]] * (capacity - len(each))])

        first, last = self.step_function(begin), self.step_function(end)
        steppers = [
            self.step_function(_stepper(client, phase)) for phase in range(len(self.phases))
        ]

        def lane(
            shared: Shared, examples: Tensors, chunk: Chunk, so_far: Sum | None
        ) -> tuple[Sum, Report]:
            total, reports = so_far or zero, []
            masks = [np.arange(p.rows.shape[1]) < p.sizes[:, None] for p in chunk.phases]
            masks = [each.astype(np.float32) for each in masks]
            shared, placed, masks = put((shared, chunk, masks))
            for index in range(int(chunk.clients)):
                state, inputs = tree.map(operator.itemgetter(index), (placed.states, placed.inputs))
                own, carry = first(shared, state, inputs)
                for phase, (planned, steps) in enumerate(
                    zip(chunk.phases, placed.phases, strict=True)
                ):
                    for at in range(planned.offsets[index], planned.offsets[index + 1]):
                        real = at if pads else (at, slice(max(1, int(planned.sizes[at]))))
                        rows = steps.rows[real]
                        batch = {k: xp.take(each, rows, axis=0) for k, each in examples.items()}
                        batch |= {name: each[real] for name, each in steps.noise.items()}
                        batch |= {"mask": masks[phase][real], "seed": steps.seeds[at]}
                        carry = steppers[phase](own, carry, batch)
                total, report = last(own, state, carry, inputs, total)
                reports.append(report)
            return total, put(tree.map(stacked, *reports))

        return lane


def _stepper(client: ClientProgram, phase: int) -> Callable[[Shared, Tree, Tensors], Tree]:
    """As in compiled code, a step is checked once, unless its result needs converting."""
    is_trusted = False

    def step(own: Shared, carry: Tree, batch: Tensors) -> Tree:
        nonlocal is_trusted
        new = client.unchecked_step(phase, own, carry, batch)
        if is_trusted:
            return new
        checked = client.checked(carry, new)
        is_trusted = all(map(operator.is_, tree.leaves(new), tree.leaves(checked)))
        return checked

    return step
