"""All that a run keeps between rounds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from fedreg.engine.executors.reports import Parcel
from fedreg.engine.executors.stacks import on_host
from fedreg.engine.program.records import ServerState
from fedreg.protocol import Tensors, Tree

PAGES = 4096


class ClientStates:
    """Each client's state as the engine left it, which may be on the device.

    The ids are spread over pages, and a changed copy shares the pages that didn't change. So a
    round's time doesn't grow with the number of clients that have a state.
    """

    def __init__(self) -> None:
        self._pages: dict[int, dict[str, tuple[int, Any]]] = {}
        """With each state, the number of clients that had one before its client did."""
        self._count = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.on_host(),)

    def get(self, id: str, default: Tree) -> Any:
        """Return one client's state."""
        return self._pages.get(hash(id) % PAGES, {}).get(id, (0, default))[1]

    def items(self) -> Iterator[tuple[str, Any]]:
        """Yield the ids and states, in the order in which the clients first trained."""
        entries = (entry for page in self._pages.values() for entry in page.items())
        return ((id, state) for id, (_, state) in sorted(entries, key=lambda each: each[1][0]))

    def on_host(self) -> dict[str, Tree]:
        """Return all the states as NumPy arrays."""
        return {id: on_host(state) for id, state in self.items()}

    def updated(self, states: Mapping[str, Any]) -> "ClientStates":
        """Return a copy with some states added or replaced."""
        new = ClientStates()
        numbers = {hash(id) % PAGES for id in states}
        new._pages = self._pages | {each: dict(self._pages.get(each, ())) for each in numbers}
        new._count = self._count
        for id, state in states.items():
            page = new._pages[hash(id) % PAGES]
            is_first = id not in page
            page[id] = new._count if is_first else page[id][0], state
            new._count += is_first
        return new


@dataclass(frozen=True, order=True)
class Flight:
    """A client that is at work in asynchronous rounds. The least is the next to land."""

    due: float
    """When it arrives, or when the server gives up on it."""
    client: int
    round: int
    """The round whose weights it fetched."""
    turn: int
    """How many times it had already trained from those weights."""
    seconds: float
    is_late: bool
    answers: bool
    parcel: Parcel | None = field(default=None, compare=False)
    """What it will bring, once it has been trained."""

    @property
    def key(self) -> tuple[int, int]:
        """What tells it from the other flights that start in its round."""
        return self.client, self.turn

    def __reduce__(self) -> tuple[Any, ...]:
        parcel = self.parcel and Parcel(*map(on_host, self.parcel))
        return Flight, tuple({**vars(self), "parcel": parcel}.values())


class _Fetched:
    """The field `clients`, which becomes a plain dict on the host when a user first reads it."""

    def __get__(self, state: "State", owner: type) -> Mapping[str, Tree]:
        if state is None:
            return self
        if isinstance(held := vars(state)["clients"], ClientStates):
            vars(state)["clients"] = held.on_host()
        return vars(state)["clients"]  # type: ignore[no-any-return]

    def __set__(self, state: "State", value: Mapping[str, Tree] | ClientStates) -> None:
        vars(state)["clients"] = value


@dataclass(frozen=True)
class State:
    """All that a run keeps between rounds. `next` returns a new one, and keeps the old whole."""

    round: int
    """How many rounds have run."""
    weights: Tensors
    """The server's weights, by name."""
    server: Tree
    """The server update's state."""
    aggregator: Tree
    """The aggregator's state."""
    clients: Mapping[str, Tree]
    """By id, the state of each client that keeps one and has trained, as NumPy arrays."""
    counters: Mapping[str, int]
    """The totals so far, such as `bytes_up`."""
    simulated_s: float = 0.0
    """The time on the simulated clock, in a run with `devices`."""
    sampler: Tree = ()
    """The sampler's state."""
    in_flight: tuple[Flight, ...] = ()
    """In asynchronous rounds, the clients that are at work. Only fedreg looks inside these."""
    visits: Tree = ()
    """Under privacy for each row, how many updates each client has sent."""


State.clients = _Fetched()  # type: ignore[assignment]


def client_states(state: State) -> ClientStates:
    """Return a state's `clients` without fetching them from the device."""
    held = vars(state)["clients"]
    return held if isinstance(held, ClientStates) else ClientStates().updated(held)


def server_state(state: State) -> ServerState:
    """Return the share of a state that an engine's server works on."""
    return ServerState(state.weights, state.server, state.aggregator)
