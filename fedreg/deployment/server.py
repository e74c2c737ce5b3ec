"""The server of a deployment. It has no rows, and knows a client only by its index."""

import collections
import contextlib
import os
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import filelock
import numpy as np

from fedreg.deployment import messages
from fedreg.deployment.app import App
from fedreg.engine.executors.base import ChunkEngine
from fedreg.engine.program import host_server
from fedreg.engine.program.records import Report
from fedreg.errors import InputError
from fedreg.printing import some
from fedreg.protocol import Tensors
from fedreg.simulation.rounds.synchronous import SynchronousRounds
from fedreg.simulation.state import State, server_state
from fedreg.simulation.storage import checkpoint
from fedreg.streams import unrepeatable

CHECKPOINT = "checkpoint.safetensors"
MOST_LOST = 3
"""A run stops after so many rounds in a row that asked for updates, and could use none."""
POLL_S = 1


class Link(Protocol):
    """How a server reaches its nodes. A message is a flat dict of NumPy arrays."""

    def nodes(self) -> Collection[int]:
        """Return the ids of those that are connected."""

    def ask(self, messages: Mapping[int, Tensors], timeout: float) -> Mapping[int, Tensors]:
        """Send some nodes a message each. Return the replies that come within so many seconds."""


def serve(
    app: Path,
    link: Link,
    out: Path,
    rounds: int,
    clients: int,
    timeout: float,
    say: Callable[[str], Any],
) -> None:
    """Run an exported app's rounds, from any checkpoint in `out`, and leave its model there.

    A node that hasn't answered after `timeout` seconds is absent from that round.
    """
    if rounds < 1 or not timeout > 0:
        raise InputError("rounds must be at least 1, and timeout above 0.")
    with _alone_in(out):
        _Server(App(app, clients), link, out, timeout, say).run(rounds)


@contextlib.contextmanager
def _alone_in(out: Path) -> Iterator[None]:
    out.mkdir(0o700, parents=True, exist_ok=True)
    if not (out / CHECKPOINT).exists() and any(out.glob("[!.]*")):
        raise InputError(f"{out} holds other files. Choose another folder as out.")
    try:
        with filelock.FileLock(out / ".lock", timeout=0):
            yield
    except filelock.Timeout:
        raise InputError(f"Another server is writing to {out}.") from None


class _Server:
    def __init__(
        self, app: App, link: Link, out: Path, timeout: float, say: Callable[[str], Any]
    ) -> None:
        self._app, self._link, self._out, self._timeout, self._say = app, link, out, timeout, say
        self._simulation = simulation = app.half()
        self._program = simulation.training.program
        self._nodes: dict[int, int] = {}
        """By client, the node that is it."""
        self._state = simulation.initialize()
        self._id, self._since = secrets.token_hex(8), [0] * app.clients
        """With each client's last round whose update was taken, from which its state is."""
        if (out / CHECKPOINT).exists():
            if checkpoint.read(out / CHECKPOINT)[1].get("app") != app.hash:
                raise InputError(
                    f"{out} is from another app, or another number of clients. Choose another out."
                )
            self._state, stored = checkpoint.restore(simulation, out / CHECKPOINT)
            self._id, self._since = stored["deployment"], stored["since"]
            say(f"Going on after round {self._state.round:,}.")

    def run(self, rounds: int) -> None:
        guarantee, lost = self._app.guarantee, 0
        if (last := guarantee and guarantee.last_round()) and last < rounds:
            self._say(f"The privacy budget ends the run after round {last:,}.")
            rounds = last
        self._wait()
        while self._state.round < rounds:
            was_tried, was_served = self._round()
            lost = 0 if was_served else lost + was_tried
            self._save(self._state)
            if lost >= MOST_LOST:
                raise InputError(
                    f"The last {lost} rounds gave no usable update. Look at the nodes' logs, and "
                    f"start the app again to go on from round {self._state.round:,}."
                )
        self._save(self._state)
        if messages.has_own_models(self._program):
            body = messages.parting(self._program, server_state(self._state))
            self._ask(self._nodes, messages.FAREWELL, body)
        self._say(f"{self._summary()} The model is in {self._out.absolute()}.")

    def _wait(self) -> None:
        """Give all the clients the time of one round to connect."""
        ends = time.monotonic() + self._timeout
        self._say(f"Waiting for {self._app.clients:,} nodes, for up to {self._timeout:g} seconds.")
        while len(self._link.nodes()) < self._app.clients and time.monotonic() < ends:
            time.sleep(POLL_S)
        self._greet()
        if not self._nodes:
            raise InputError("No node has answered as a client. Look at the nodes' logs.")
        if lacked := sorted(set(range(self._app.clients)) - self._nodes.keys()):
            self._say(f"These clients are absent until they answer: {some(lacked)}.")

    def _greet(self) -> None:
        """Ask new nodes which clients they are. One that restarts comes back under another id."""
        connected = set(self._link.nodes())
        self._nodes = {client: node for client, node in self._nodes.items() if node in connected}
        greeting = messages.packed(kind=messages.GREETING, clients=self._app.clients)
        new = dict.fromkeys(connected - set(self._nodes.values()), greeting)
        claims, frozen = (
            collections.defaultdict(list),
            (self._simulation.frozen_hash or "").encode(),
        )
        for node, reply in self._link.ask(new, self._timeout).items() if new else ():
            try:
                if (client := messages.number(reply, "client")) >= self._app.clients:
                    raise messages.Misshapen(f"there is no client {client}")
                if np.asarray(reply.get("frozen", 0)).tobytes() != frozen:
                    raise messages.Misshapen("its frozen weights differ from the server's")
                claims[client].append(node)
            except messages.Misshapen as error:
                self._say(f"The node {node} is left out, since {error}.")
        for client, nodes in claims.items():
            if len(nodes) > 1 or client in self._nodes:
                self._say(f"Several nodes say that they are client {client}. No new one is taken.")
            else:
                self._nodes[client] = nodes[0]

    def _round(self) -> tuple[bool, bool]:
        """Return whether anything could have come of the round, and whether anything did."""
        simulation, state, program = self._simulation, self._state, self._program
        (_, planner, engine), round = simulation.training, state.round + 1
        assert isinstance(simulation.driver, SynchronousRounds) and isinstance(engine, ChunkEngine)
        self._greet()
        plan, call, _ = simulation.driver.plan(state, round)
        with unrepeatable():
            server, _ = host_server.instructed(
                program.ctx, program.parts, server_state(state), plan, call.clients
            )
        asked = [client for client in call.clients.tolist() if client in self._nodes]
        body = messages.travelling(program, engine.opened(server, round).broadcast)
        replies, reports = self._ask(asked, messages.ROUND, body), dict[int, Report]()
        for client in sorted(replies):
            try:
                reports[client] = messages.report_in(replies[client], program)
            except messages.Misshapen as error:
                self._say(f"The update of client {client} is dropped, since {error}.")
        with unrepeatable():
            plan = planner.plan(round, np.array(list(reports), np.int64))
            output = engine.serve_reports(server, plan, list(reports.values()))
        for client in () if output.rejected else reports:
            self._since[client] = round
        counters = collections.Counter(state.counters)
        absent, dropped = len(call.clients) - len(replies), len(replies) - len(reports)
        counters.update(num_rounds=1, num_absent_clients=absent, num_dropped_updates=dropped)
        self._state = replace(state, round=round, counters=dict(counters), **output.state._asdict())
        lacked = sorted(set(call.clients.tolist()) - reports.keys())
        self._say(
            f"Round {round:,}: {len(reports)} of {len(call.clients)} clients"
            + (f", without {some(lacked)}." if lacked else ".")
            + (" Its result wasn't finite, so it is undone." if output.rejected else "")
        )
        return bool(asked) or not self._nodes, bool(reports) and not output.rejected

    def _ask(self, clients: Collection[int], kind: int, body: Any) -> dict[int, Tensors]:
        shared = messages.packed(
            body,
            kind=kind,
            clients=self._app.clients,
            round=self._state.round + 1,
            deployment=bytes.fromhex(self._id),
        )
        nodes = {self._nodes[client]: client for client in clients}
        own = {
            n: shared | messages.packed(client=c, since=self._since[c]) for n, c in nodes.items()
        }
        replies = self._link.ask(own, self._timeout) if own else {}
        return {nodes[node]: reply for node, reply in replies.items() if node in nodes}

    def _save(self, state: State) -> None:
        """No result leaves before its checkpoint is written, so no round is released twice."""
        about = {"app": self._app.hash, "deployment": self._id, "since": self._since}
        partial = self._out / f".{CHECKPOINT}.partial"
        checkpoint.save(self._simulation, state, about, partial)
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(self._out / CHECKPOINT)
        self._app.save_model(self._out, state.weights)

    def _summary(self) -> str:
        counters, guarantee = self._state.counters, self._app.guarantee
        said = (
            f"{self._state.round:,} rounds have run, with {counters['num_absent_clients']:,} "
            f"absence(s) and {counters['num_dropped_updates']:,} dropped update(s)."
        )
        if void := self._app.stored["void"]:
            return f"{said} There is no privacy guarantee, since {void}."
        epsilon = guarantee.scores(counters).get("epsilon") if guarantee else None
        return said if epsilon is None else f"{said} Epsilon is {epsilon:.3g}."
