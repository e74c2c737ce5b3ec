"""A round's updates, held together, for an aggregator or an attack that needs them all."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg import tree
from fedreg.engine.backend import Backend
from fedreg.engine.executors.stacks import Stack
from fedreg.engine.plan import ClientInputs, Plan
from fedreg.engine.program.records import Shared, Status, Sum, Summaries
from fedreg.engine.program.round import Program
from fedreg.engine.program.validation import all_finite
from fedreg.protocol import Array, ArraySpec, Cohort, Tensors, Tree


def cohort_of(plan: Plan, summaries: NDArray[Any], updates: Stack, kept: NDArray[Any]) -> Cohort:
    """Return the updates of those members for whom `kept` is true."""
    return Cohort(
        updates.whole() if kept.all() else updates.read(_places(kept)),
        Summaries.of(summaries).weight[kept],
        plan.clients[kept].astype(np.int32),
    )


def empty_sum(program: Program, call: Callable[..., Tree]) -> Sum:
    """Return a streaming aggregator's sum of no updates, where it didn't get them as they came."""

    def zeros() -> Tree:
        xp, weight = program.ctx.xp, ArraySpec((), np.dtype(np.float32))
        arguments = program.shared_spec, program.report_spec.update, weight, program.inputs_spec
        specs = program.shapes(program.client.term, *arguments)
        return tree.map(lambda spec: xp.zeros(spec.shape, dtype=xp.float32), specs)

    total: Sum = call("zero", zeros)
    return total


class Collusion:
    """Runs a `CohortAttack` between the clients and the aggregator."""

    def __init__(
        self, backend: Backend, program: Program, call: Callable[..., Tree], present: Tensors
    ) -> None:
        """`call(key, function, *arguments)` compiles a function once for each key, and calls it.

        `present` has the server's weights, which the updates in a buffer may be measured from.
        """
        self._present = present if program.in_flight else {}
        self._backend, self._program, self._call = backend, program, call

    def forge(self, plan: Plan, summaries: NDArray[Any], updates: Stack) -> None:
        """Replace the attackers' updates, in place. With no honest one to see, they stay."""
        status = Summaries.of(summaries).status
        usable = status == Status.USABLE
        honest, attacking = usable & ~plan.attackers, usable & plan.attackers
        if not honest.any() or not attacking.any():
            return
        count = int(attacking.sum())
        forged, is_finite = self._call(
            ("forge", int(honest.sum()), count),
            functools.partial(self._forge, count),
            np.int32(plan.round),
            cohort_of(plan, summaries, updates, honest),
            self._present,
        )
        for member in _places(attacking):
            is_whole = forged.keys() == self._program.report_spec.update.keys()
            updates.write(member[None], forged if is_whole else updates.read(member[None]) | forged)
        if not is_finite:
            status[attacking] = Status.DROPPED

    def forged(self, plan: Plan, summaries: NDArray[Any], updates: list[Tensors]) -> list[Tensors]:
        """As `forge`, for updates that are each a stack of one. Return them as they are sent."""
        rows = np.arange(len(updates), dtype=np.int32)[:, None]
        stack = Stack(self._program.report_spec.update, len(updates))
        for row, update in zip(rows, updates, strict=True):
            stack.write(row, update)
        self.forge(plan, summaries, stack)
        return [stack.read(row) for row in rows]

    def sum(self, shared: Shared, plan: Plan, summaries: NDArray[Any], updates: Stack) -> Sum:
        """Return what a streaming aggregator makes of the usable updates."""
        total = empty_sum(self._program, self._call)
        status, weights, _, _ = Summaries.of(summaries)
        for member in _places(status == Status.USABLE):
            one = updates.read(member[None]), plan.work([int(member)]).inputs
            total = self._call("add", self._add, total, shared, weights[member], one)
        return total

    def _forge(
        self, attackers: int, round: Array, honest: Cohort, present: Tensors
    ) -> tuple[Tensors, Array]:
        xp, client = self._backend.xp, self._program.client
        seen = honest._replace(updates=client.buffer.as_delta(honest.updates, present))
        forged = client.buffer.as_travelling(client.attack.forge(attackers, round, seen), present)
        is_finite = all_finite(self._backend, forged)
        return {k: xp.expand_dims(v, axis=0) for k, v in forged.items()}, is_finite

    def _add(
        self, total: Sum, shared: Shared, weight: Array, one: tuple[Tensors, ClientInputs]
    ) -> Sum:
        client = self._program.client
        update, inputs = tree.map(operator.itemgetter(0), one)
        term = client.term(shared, update, weight, inputs)
        return client.sum.add(total, self._backend.xp.asarray(True), term, inputs)


def _places(chosen: NDArray[Any]) -> NDArray[Any]:
    return np.flatnonzero(chosen).astype(np.int32)
