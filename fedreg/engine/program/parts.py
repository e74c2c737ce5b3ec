"""The parts of one run, as objects, and what has been compiled for them, for later runs to use."""

import contextvars
import copy
import functools
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias, TypeVar

import numpy as np

from fedreg import tree
from fedreg.engine.blame import Blame
from fedreg.protocol import (
    Aggregator,
    ClientUpdate,
    HostServer,
    Model,
    Privacy,
    ServerUpdate,
    StreamingAggregator,
    Tree,
    spec_of,
)
from fedreg.protocol.roles import stages

_traced: contextvars.ContextVar[Mapping[int, Any]] = contextvars.ContextVar("traced")
"""While a function is traced, a copy of each part whose options are that function's inputs."""


T = TypeVar("T")


def with_values(part: T, values: Mapping[str, Any]) -> T:
    """Return a copy of a part with other values of some options. They may be traced arrays."""
    changed = copy.copy(part)
    vars(changed).update(values)
    return changed


class Parts:
    """The parts that a program calls, by role."""

    def __init__(
        self,
        by_role: Mapping[str, Any],
        blame: Blame,
        run_time: Sequence[tuple[str, str]] = (),
        differing: Sequence[str] = (),
    ) -> None:
        """`run_time` has the role and name of each option that compiled code takes as an input.

        `differing` has those of the client update's options that differ between the clients.
        """
        self.differing = tuple(differing)
        self.are_apart = False
        """Whether clients and server are different processes. It is set before they are built."""
        self.by_role, self.labels, self._blame = by_role, blame.labels, blame
        self.model: Model = by_role["model"]
        self._run_time = run_time
        numbers = [getattr(by_role[role], name) for role, name in run_time]
        self.values: Tree = np.array(numbers, np.float32) if numbers else ()
        """Those options' values in this run."""

    @property
    def client_update(self) -> ClientUpdate:
        return self["client_update"]  # type: ignore[no-any-return]

    @property
    def aggregator(self) -> Aggregator:
        return self["aggregator"]  # type: ignore[no-any-return]

    @property
    def server_update(self) -> ServerUpdate:
        return self["server_update"]  # type: ignore[no-any-return]

    @functools.cached_property
    def sums(self) -> bool:
        """Whether the server gets a sum of the updates. If not, it gets them all."""
        is_streaming = isinstance(self.aggregator, StreamingAggregator)
        return is_streaming and not isinstance(self.server_update, HostServer)

    @functools.cached_property
    def addresses(self) -> bool:
        """Whether the server sends each client a message of its own."""
        return type(self.server_update).address is not ServerUpdate.address

    @functools.cached_property
    def instructs(self) -> bool:
        """Whether a server on the host has a say before the clients train."""
        method = getattr(type(self.server_update), "instruct", HostServer.instruct)
        return isinstance(self.server_update, HostServer) and method is not HostServer.instruct

    @functools.cached_property
    def divides_weights(self) -> bool:
        """Whether a client may hold only some entries of a weight."""
        return type(self.client_update).holds is not ClientUpdate.holds

    @functools.cached_property
    def server_needs(self) -> set[str]:
        """What the parts need of the server's rows."""
        return {part.needs_server_data for part in self.by_role.values()} - {None}

    @functools.cached_property
    def private(self) -> dict[str, Privacy]:
        """By role, the privacy that its part declares."""
        declared = {role: part.privacy() for role, part in self.by_role.items()}
        return {role: privacy for role, privacy in declared.items() if privacy}

    def protects(self, unit: str) -> bool:
        """Return whether any part declares privacy for a `client`, or for a `row`."""
        return any(each.unit == unit for each in self.private.values())

    def for_clients_alone(self) -> "Parts":
        """Return what it takes for honest clients to get a broadcast, and work on it."""
        by_role = {role: self.by_role[role] for role in ("model", "client_update", "server_update")}
        run_time = [each for each in self._run_time if each[0] in by_role]
        by_role["aggregator"] = StreamingAggregator()
        return Parts(by_role, self._blame, run_time, self.differing)

    def blame(self, role: str, method: str) -> AbstractContextManager[None]:
        """Report any fault in the block as one of the part in this role, or of the model."""
        helpers = {each: self.by_role[each] for each in ("model", "loss") if each in self.by_role}
        return self._blame(role, method, helpers)

    def taking_values(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """Return a function with `values` as a new first argument, which its parts then use."""

        def call(values: Tree, *arguments: Tree) -> Tree:
            copies: dict[int, Any] = {}
            for place, (role, name) in enumerate(self._run_time):
                part = self.by_role[role]
                so_far = copies.get(id(part), part)
                copies[id(part)] = with_values(so_far, {name: values[place]})
            token = _traced.set(copies)
            try:
                return function(*arguments)
            finally:
                _traced.reset(token)

        functools.update_wrapper(call, function, ("__name__",), ())
        del call.__wrapped__  # type: ignore[attr-defined]  # Frameworks would read its signature.
        return call

    def __getitem__(self, role: str) -> Any:
        """Return the part in a role, or None."""
        part = self.by_role.get(role)
        return _traced.get({}).get(id(part), part)

    def staged(self, on: str) -> dict[str, str]:
        """Return the roles of its parts that have a stage in one place, each with its method."""
        return {role: method for role, method in stages(on).items() if role in self.by_role}


Kept: TypeAlias = dict[Hashable, tuple[Any, float, set[Hashable]]]
"""Each thing that was built, the seconds that it took, and the keys of what it built on the way."""


class Builds:
    """One run's view of them."""

    def __init__(self, kept: Kept) -> None:
        self._kept, self._used = kept, set[Hashable]()
        self.saved_s = 0.0
        """The seconds that other runs have spent on what this one trains with."""

    def once(
        self, name: Hashable, arguments: Tree, build: Callable[[], T], trains: bool = True
    ) -> T:
        """Return `build()`, or its earlier result for this name and arguments of these shapes.

        The name must hold all else that the result depends on, apart from the program. The result
        must not refer to an engine, or it would keep that run's data in memory.
        """
        key = name, repr(tree.map(spec_of, arguments))
        if key not in self._kept:
            started, before = time.perf_counter(), set(self._used)
            self._kept[key] = build(), time.perf_counter() - started, self._used - before
        elif trains and key not in self._used:
            self.saved_s += self._kept[key][1]
        built: T = self._kept[key][0]
        self._used |= {key, *self._kept[key][2]}
        return built
