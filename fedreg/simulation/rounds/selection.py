"""Calling clients to work: whom the sampler picks, how long each takes, and who will answer."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.simulation.rounds.clock import Clock, later
from fedreg.simulation.rounds.polling import Poller
from fedreg.simulation.rounds.sampling import NOBODY, Sampling
from fedreg.simulation.rounds.traffic import Traffic
from fedreg.simulation.setup.build import CompiledRound
from fedreg.simulation.state import State
from fedreg.streams import Purpose, Streams

LOSS_BYTES = 4
"""What a polled client uploads."""


@dataclass
class Poll:
    """What a sampler's questions have cost, during one of its choices."""

    clients: list[int] = field(default_factory=list)
    answers: int = 0
    seconds: float = 0.0
    bytes_down: int = 0


class Call(NamedTuple):
    """Some clients that start together, once any poll has ended."""

    clients: NDArray[Any]
    seconds: NDArray[Any]
    """What each would take without a deadline."""
    is_late: NDArray[Any]
    answers: NDArray[Any]
    """Whether each is in time, and doesn't drop out."""
    poll: Poll
    bytes_down: int
    """What they and the polled clients download together."""


@dataclass(frozen=True)
class Selection:
    """Makes one run's calls."""

    training: CompiledRound
    sampling: Sampling
    clock: Clock
    traffic: Traffic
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
        bytes_down = self._downloads(clients, poll)
        examples = self.training.planner.layouts.work(clients)
        seconds = self.clock.seconds(clients, bytes_down, examples, self.traffic.up(clients))
        is_late = self.clock.is_late(seconds)
        answers = ~is_late & ~drops_out(streams, round, len(clients), self.dropout)
        return Call(
            clients, seconds, is_late, answers, poll, poll.bytes_down + int(bytes_down.sum())
        )

    def _downloads(self, clients: NDArray[Any], poll: Poll) -> NDArray[Any]:
        """A client that was polled has the weights already."""
        sizes = self.traffic.down(clients)
        return np.where(np.isin(clients, poll.clients), 0, sizes) if poll.clients else sizes

    def _losses(self, state: State, clients: NDArray[Any], poll: Poll) -> NDArray[Any]:
        bytes_down = self._downloads(clients, poll)
        poll.bytes_down += int(bytes_down.sum())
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
