"""Calling clients to work: whom the sampler picks, how long each takes, and who will answer."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedreg import tree
from fedreg.data.federated import Clients
from fedreg.engine.blame import Blame
from fedreg.engine.executors.stacks import on_host
from fedreg.engine.program.validation import require_stable
from fedreg.errors import NotOnBackend
from fedreg.protocol import Feedback, Pool, Sampler, Tensors, Tree
from fedreg.simulation.inference import Inference
from fedreg.simulation.rounds.clock import Clock, later
from fedreg.simulation.rounds.traffic import Traffic
from fedreg.simulation.scoring.personal import own_weights
from fedreg.simulation.setup.build import CompiledRound, RoundBuilder
from fedreg.simulation.state import State, client_states, server_state
from fedreg.streams import Purpose, Streams

ROLE = "sampling"
NOBODY: NDArray[Any] = np.zeros(0, np.int64)


class Sampling:
    """A sampler's methods, with the protocol's rules around them."""

    def __init__(self, sampler: Sampler, blame: Blame, sizes: NDArray[Any]) -> None:
        self._sampler, self._blame, self._sizes = sampler, blame, _read_only(sizes)
        self.observes = type(sampler).observe is not Sampler.observe
        self.is_blind = sampler.accounted_as in ("fixed", "poisson") and not self.observes
        """Whether a cohort follows from the seed and the round alone, and can be planned ahead."""
        with blame(ROLE, "init"):
            self.initial_state = tree.map(_read_only, sampler.init(self._sizes))

    def pool(
        self,
        streams: Streams,
        round: int,
        simulated_s: float = 0.0,
        busy: NDArray[Any] = NOBODY,
        losses: Callable[[NDArray[Any]], NDArray[Any]] | None = None,
    ) -> Pool:
        """Return what the sampler chooses from."""

        def polled(clients: ArrayLike) -> NDArray[Any]:
            if losses is None:
                raise ValueError("a sampler that polls can't be accounted as a uniform draw")
            return losses(self._require_idle(clients, busy))

        rng = streams.at(Purpose.COHORT, round)
        return Pool(round, simulated_s, self._sizes, busy, rng, polled)

    def sample(self, state: Tree, pool: Pool, count: int, is_exact: bool = False) -> NDArray[Any]:
        """Return the sampler's choice, in ascending order."""
        with self._blame(ROLE, "sample"):
            chosen = self._sampler.sample(tree.map(_read_only, state), pool, count)
            chosen = np.sort(self._require_idle(chosen, pool.busy))
            if is_exact and len(chosen) != count:
                raise ValueError(f"asynchronous rounds need {count} client(s), not {len(chosen)}")
        return chosen

    def likely(self, round: int, count: int) -> NDArray[Any]:
        """Return a cohort such as a run will have, for an engine to size itself by."""
        pool = self.pool(Streams(0), round)
        if self.is_blind and count <= len(self._sizes):
            return self.sample(self.initial_state, pool, count)
        return np.sort(pool.draw(count))

    def observe(self, state: Tree, feedback: Feedback) -> Tree:
        """Return the sampler's next state."""
        with self._blame(ROLE, "observe"):
            new = self._sampler.observe(tree.map(np.array, state), feedback)
            if new is None:
                raise TypeError("expected the state, found None")
            new = tree.map(np.asarray, new)
            require_stable("the state, which must be like init's", state, new)
        return new

    def _require_idle(self, given: ArrayLike, busy: NDArray[Any]) -> NDArray[Any]:
        clients, population = np.asarray(given), len(self._sizes)
        if clients.ndim != 1 or (len(clients) and clients.dtype.kind not in "iu"):
            found = f"{clients.dtype}{list(clients.shape)}"
            raise TypeError(f"expected a flat list of clients' indices, found {found}")
        listed = clients.tolist()
        if listed and not 0 <= min(listed) <= max(listed) < population:
            raise ValueError(f"a client's index must be from 0 to {population - 1}")
        if len(set(listed)) < len(listed):
            raise ValueError("a client is chosen twice")
        if not set(listed).isdisjoint(busy.tolist()):
            raise ValueError("a client is chosen that is still at work. Choose from pool.idle")
        return clients.astype(np.int64)


def _read_only(values: ArrayLike) -> NDArray[Any]:
    """Return a view that can't be written to, since an earlier state must stay whole."""
    view = np.asarray(values).view()
    if view.dtype.kind not in "biuf":
        raise TypeError(f"a state holds arrays of numbers, not {type(values).__name__}")
    view.flags.writeable = False
    return view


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
        parts = self._training.program.parts
        if parts.protects("row"):
            raise NotOnBackend(
                "No row would have an epsilon, since the sampler asks for the clients' losses, "
                "which have no noise."
            )
        if parts.addresses or parts.divides_weights or not parts.client_update.has_global_model:
            raise NotOnBackend(
                "A client can't be polled for its loss, since it may not get the server's weights "
                "as they are. Choose another sampler."
            )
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
        own = own_weights(self._training, server_state(state), kept, client, self._builder)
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
