"""A round's updates, held together on the host, for an aggregator or an attack that needs all."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg import tree
from fedreg.engine.backend import Backend
from fedreg.engine.plan import ClientInputs, Plan
from fedreg.engine.program.records import Shared, Status, Sum, Summaries
from fedreg.engine.program.round import Program
from fedreg.protocol import Array, ArraySpec, Cohort, Tensors, Tree


def cohort_of(plan: Plan, summaries: NDArray[Any], updates: Tensors, kept: NDArray[Any]) -> Cohort:
    """Return the updates of those members for whom `kept` is true."""
    if not kept.all():
        updates = {name: stacked[kept] for name, stacked in updates.items()}
    return Cohort(
        updates, Summaries.of(summaries).weight[kept], plan.clients[kept].astype(np.int32)
    )


class Collusion:
    """Runs a `CohortAttack` between the clients and the aggregator."""

    def __init__(self, backend: Backend, program: Program, call: Callable[..., Tree]) -> None:
        """`call(key, function, *arguments)` compiles a function once for each key, and calls it."""
        self._backend, self._program, self._call = backend, program, call

    def forge(self, plan: Plan, summaries: NDArray[Any], updates: Tensors) -> None:
        """Replace the attackers' updates, in place. With no honest one to see, they stay."""
        status = Summaries.of(summaries).status
        usable = status == Status.USABLE
        honest, attacking = usable & ~plan.attackers, usable & plan.attackers
        if not honest.any() or not attacking.any():
            return
        count = int(attacking.sum())
        forged = self._call(
            ("forge", int(honest.sum()), count),
            functools.partial(self._program.client.attack.forge, count),
            np.int32(plan.round),
            cohort_of(plan, summaries, updates, honest),
        )
        for name, value in tree.map(np.asarray, forged).items():
            updates[name][attacking] = value
            if not np.isfinite(value).all():
                status[attacking] = Status.DROPPED

    def sum(self, shared: Shared, plan: Plan, summaries: NDArray[Any], updates: Tensors) -> Sum:
        """Return what a streaming aggregator makes of the usable updates."""
        total: Sum = self._call("zero", self._zero)
        status, weights, _, _ = Summaries.of(summaries)
        for member in np.flatnonzero(status == Status.USABLE).tolist():
            update = tree.map(operator.itemgetter(member), updates)
            inputs = tree.map(operator.itemgetter(0), plan.work([member]).inputs)
            total = self._call("add", self._add, total, shared, update, weights[member], inputs)
        return total

    def _zero(self) -> Tree:
        program, xp = self._program, self._backend.xp
        weight = ArraySpec((), np.dtype(np.float32))
        arguments = program.shared_spec, program.report_spec.update, weight, program.inputs_spec
        specs = self._backend.shapes(program.client.term, *arguments)
        return tree.map(lambda spec: xp.zeros(spec.shape, dtype=xp.float32), specs)

    def _add(
        self, total: Sum, shared: Shared, update: Tensors, weight: Array, inputs: ClientInputs
    ) -> Sum:
        client = self._program.client
        term = client.term(shared, update, weight, inputs)
        return client.add(total, self._backend.xp.asarray(True), term, inputs)
