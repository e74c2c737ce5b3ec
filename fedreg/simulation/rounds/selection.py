"""Calling clients to work: whom the sampler picks, how long each takes, and who will answer."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.data.clients import Clients
from fedreg.engine.blame import Blame
from fedreg.engine.executors.stacks import on_host
from fedreg.errors import NotOnBackend
from fedreg.protocol import Tensors, Tree
from fedreg.simulation.inference import Inference
from fedreg.simulation.rounds.clock import Clock, later
from fedreg.simulation.rounds.sampling import NOBODY, Sampling
from fedreg.simulation.scoring.personal import own_weights
from fedreg.simulation.setup.build import CompiledRound, RoundBuilder
from fedreg.simulation.state import State, client_states
from fedreg.streams import Purpose, Streams

LOSS_BYTES = 4
"""What a polled client uploads."""
AT_ONCE = 32
"""So many clients' local weights are held at a time."""


class Poller:
    """Computes the training clients' losses. It compiles when it is first used."""

    def __init__(
        self, builder: RoundBuilder, training: CompiledRound, clients: Clients, blame: Blame
    ) -> None:
        self._builder, self._training, self._clients = builder, training, clients
        program = training.program
        self._inference = Inference(program.ctx, blame, self._compile, program.allows_padding)
        self._local = program.ctx.select(builder.weights, "local", "local-statistic")
        self.sizes = np.diff(clients.offsets)
        # A batch is padded, so it is sized for a typical client, and not for the largest.
        self._typical = max(1, int(np.median(self.sizes)))
        self.compile_s = 0.0

    def losses(self, state: State, clients: NDArray[Any]) -> NDArray[Any]:
        """Return each client's mean loss on its training rows, with any local weights of its."""
        data, found = self._clients, np.full(len(clients), np.nan)
        asked = np.flatnonzero(self.sizes[clients]).tolist()
        for first in range(0, len(asked), AT_ONCE):
            places = asked[first : first + AT_ONCE]
            jobs = [
                (state.weights | self._own(state, c), data.rows[slice(*data.offsets[c : c + 2])])
                for c in clients[places].tolist()
            ]
            tallies = self._inference.tallies(jobs, data.columns, self._typical)
            for place, tally in zip(places, tallies, strict=True):
                total, count = tally["loss"]
                found[place] = total / count if count else np.nan
        return found

    def _own(self, state: State, client: int) -> Tensors:
        if not self._local:
            return {}
        assert self._clients.ids is not None
        program, put = self._training.program, self._builder.backend.put
        held = client_states(state).get(
            str(self._clients.ids[client]), program.client.initial_state
        )
        kept = put(program.client.own_state(on_host(held)))
        own = own_weights(program, state.weights, kept, self._builder)
        if lacked := sorted(self._local.keys() - own.keys()):
            raise NotOnBackend(
                f"A client can't be polled for its loss, since it doesn't keep its {lacked[0]} "
                "between rounds. Choose another sampler."
            )
        return {name: own[name] for name in self._local}

    def _compile(
        self, name: str, function: Callable[..., Tree], arguments: Tree
    ) -> Callable[..., Tree]:
        started = time.perf_counter()
        compiled = self._training.compile("polling", name, function, arguments)
        self.compile_s += time.perf_counter() - started
        return compiled


@dataclass
class Poll:
    """What a sampler's questions have cost, during one of its choices."""

    clients: list[int] = field(default_factory=list)
    answers: int = 0
    seconds: float = 0.0


class Call(NamedTuple):
    """Some clients that start together, once any poll has ended."""

    clients: NDArray[Any]
    seconds: NDArray[Any]
    """What each would take without a deadline."""
    is_late: NDArray[Any]
    answers: NDArray[Any]
    """Whether each is in time, and doesn't drop out."""
    poll: Poll

    @property
    def downloads(self) -> int:
        """How many clients get the weights. One that was polled has them already."""
        return len({*self.poll.clients, *self.clients.tolist()})


@dataclass(frozen=True)
class Selection:
    """Makes one run's calls."""

    training: CompiledRound
    sampling: Sampling
    clock: Clock
    poller: Poller
    seed: int
    dropout: float

    def sampled(
        self,
        state: State,
        streams: Streams,
        round: int,
        count: int,
        now: float,
        busy: NDArray[Any] = NOBODY,
    ) -> Call:
        """Let the sampler choose so many clients."""
        poll = Poll()

        def losses(clients: NDArray[Any]) -> NDArray[Any]:
            return self._losses(state, clients, poll)

        pool = self.sampling.pool(streams, round, now, busy, losses)
        is_exact = bool(self.training.program.in_flight)
        clients = self.sampling.sample(state.sampler, pool, count, is_exact)
        return self._call(streams, round, clients, poll)

    def chosen(self, streams: Streams, round: int, clients: NDArray[Any]) -> Call:
        """Call clients that the user has named."""
        return self._call(streams, round, clients, Poll())

    def _call(self, streams: Streams, round: int, clients: NDArray[Any], poll: Poll) -> Call:
        program, planner, _ = self.training
        bytes_down: Any = program.bytes_down
        if poll.clients:
            bytes_down = np.where(np.isin(clients, poll.clients), 0, bytes_down)
        examples = planner.examples_of_each(clients)
        seconds = self.clock.seconds(clients, bytes_down, examples, program.bytes_up)
        is_late = self.clock.is_late(seconds)
        answers = ~is_late & ~drops_out(streams, round, len(clients), self.dropout)
        return Call(clients, seconds, is_late, answers, poll)

    def _losses(self, state: State, clients: NDArray[Any], poll: Poll) -> NDArray[Any]:
        bytes_down = np.where(np.isin(clients, poll.clients), 0, self.training.program.bytes_down)
        seconds = self.clock.seconds(clients, bytes_down, self.poller.sizes[clients], LOSS_BYTES)
        in_time = ~self.clock.is_late(seconds)
        poll.clients += clients.tolist()
        poll.answers += int(in_time.sum())
        poll.seconds = later(poll.seconds, self.clock.wait(seconds))
        found = np.full(len(clients), np.nan)
        found[in_time] = self.poller.losses(state, clients[in_time])
        return found


def drops_out(streams: Streams, round: int, count: int, dropout: float) -> NDArray[Any]:
    """Return whether each of a cohort fails to answer."""
    if not dropout:
        return np.zeros(count, bool)
    return streams.at(Purpose.CLIENT_DROPOUT, round).random(count) < dropout
