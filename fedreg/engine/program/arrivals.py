"""An update's way through a buffer in asynchronous rounds, as pure functions."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from fedreg import tree
from fedreg.engine.plan import ClientInputs
from fedreg.engine.program.parts import Parts
from fedreg.engine.program.records import Shared
from fedreg.engine.program.stages import Sending
from fedreg.engine.program.validation import as_arrays, require_like, require_pair, scalar
from fedreg.protocol import Array, Context, Tensors
from fedreg.protocol.records import EXTRAS


class Arrivals(NamedTuple):
    """The usable updates in a full buffer, in the order of their arrival."""

    updates: Sequence[Tensors]
    """Each is a stack of one."""
    weights: Array
    clients: Array
    staleness: Array
    inputs: ClientInputs
    """What a streaming aggregator needs of each one's, stacked."""


class BufferProgram:
    """A buffer's method, with the protocol's rules around it.

    A weight that is *rebased* travels as the client's own value, and becomes a delta on arrival.
    A statistic always does, since a stale delta could take a variance below zero.
    """

    def __init__(self, ctx: Context, parts: Parts) -> None:
        self._ctx, self._parts = ctx, parts
        self.rebased = ctx.select(ctx.kinds, "statistic") if parts["buffer"] else {}
        if parts["buffer"] and parts["buffer"].rebases:
            self.rebased |= ctx.select(ctx.kinds, "trainable")

    def received(
        self, round: Array, present: Tensors, arrivals: Arrivals
    ) -> list[tuple[Tensors, Array]]:
        """Return each arrival's update and weight, as the aggregator gets them."""
        buffer, xp, found = self._parts["buffer"], self._ctx.xp, []
        assert buffer is not None
        for place, stacked in enumerate(arrivals.updates):
            update = self.as_delta(tree.map(lambda each: each[0], stacked), present)
            delta = {name: each for name, each in update.items() if not name.startswith(EXTRAS)}
            ctx = replace(self._ctx, round=round, staleness=arrivals.staleness[place])
            with self._parts.blame("buffer", "receive"):
                returned = buffer.receive(ctx, dict(delta), arrivals.weights[place])
                require_pair("delta, weight", returned)
                taken = as_arrays(xp, returned[0])
                require_like("the delta", delta, taken)
                found.append((update | taken, scalar(xp, "the weight", returned[1])))
        return found

    def as_delta(self, update: Tensors, present: Tensors) -> Tensors:
        """Return an update that has travelled, or a stack of such, as a change of these weights."""
        return self._moved(update, present, operator.sub)

    def as_travelling(self, update: Tensors, weights: Tensors) -> Tensors:
        """The inverse of `as_delta`."""
        return self._moved(update, weights, operator.add)

    def depart(
        self, ctx: Context, shared: Shared, inputs: ClientInputs, sending: Sending
    ) -> Sending:
        """Return an update as it travels."""
        return sending._replace(update=self.as_travelling(sending.update, shared.broadcast.weights))

    def _moved(
        self, update: Tensors, weights: Tensors, move: Callable[[Array, Array], Array]
    ) -> Tensors:
        xp = self._ctx.xp
        names = [name for name in update if name in self.rebased]
        return update | {k: move(update[k], xp.astype(weights[k], xp.float32)) for k in names}
