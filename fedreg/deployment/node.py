"""A node of a deployment, which is one client. It may be a new process for each message."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from fedreg import tree
from fedreg.data.new_rows.training import training_rows
from fedreg.deployment import messages
from fedreg.deployment.app import App
from fedreg.engine.executors.base import ChunkEngine
from fedreg.engine.program.records import Status, Summaries
from fedreg.errors import InputError
from fedreg.protocol import Tensors, Tree
from fedreg.saving import write_whole
from fedreg.simulation.run import Simulation
from fedreg.streams import unrepeatable

VISITS = "visits"


def answer(
    app: Path,
    message: Tensors,
    client: int,
    data: Path,
    out: Path,
    say: Callable[[str], Any],
    /,
    **reading: Any,
) -> Tensors:
    """Return the reply of the client with an index, whose rows are in the file `data`.

    What it keeps between rounds, and any model of its own, goes under `out`. An error may quote
    its rows, so neither that nor what it would `say` is for the server. `reading` has options such
    as `separator`, as for a prediction.
    """
    opened, kind = App(app, messages.number(message, "clients")), messages.number(message, "kind")
    if not 0 <= client < opened.clients:
        raise InputError(f"A client's index must be from 0 to {opened.clients - 1}, not {client}.")
    rows, notes = training_rows(data, opened.inputs, reading)
    simulation = opened.half((client, rows))
    if kind == messages.GREETING:
        for note in notes:
            say(note)
        return messages.packed(client=client, frozen=(simulation.frozen_hash or "").encode())
    if messages.number(message, "client") != client:
        raise InputError(f"The server takes this node for another client than {client}.")
    folder = out / f"{message['deployment'].tobytes()[:8].hex()}-client-{client}"
    node = _Node(opened, simulation, client, folder, say)
    state = node.state_after(messages.number(message, "since"))
    return (node.train if kind == messages.ROUND else node.finish)(message, state)


class _Node:
    def __init__(
        self, app: App, simulation: Simulation, client: int, folder: Path, say: Callable[[str], Any]
    ) -> None:
        self._app, self._simulation, self._client = app, simulation, client
        self._program, self._folder, self._say = simulation.training.program, folder, say

    def state_after(self, round: int) -> Tree:
        """Return the state that goes with the last update that the server took.

        A later one came too late, or its round was undone.
        """
        fresh, file = self._program.client.initial_state, self._file(round)
        if not (round and self._program.client.keeps_state):
            return fresh
        if not file.is_file():
            raise InputError(
                f"{file} is missing, and the client can't go on without its state. Restore it, or "
                "have the server start anew with another out."
            )
        for other in self._folder.glob("state-*.safetensors"):
            if other != file and re.fullmatch(r"state-\d+", other.stem):
                other.unlink()
        return messages.body_of(safetensors.numpy.load_file(file), fresh)

    def train(self, message: Tensors, state: Tree) -> Tensors:
        program, planner, engine = self._simulation.training
        assert isinstance(engine, ChunkEngine)
        round, whole = messages.number(message, "round"), program.shared_spec.broadcast
        sent = messages.body_of(message, messages.travelling(program, whole))
        messages.require_finite(sent)
        weights = program.initial_state.weights | sent.weights
        sent = sent._replace(weights={name: weights[name] for name in whole.weights})
        self._account()
        with unrepeatable():
            plan = planner.plan(round, np.array([self._client]))
            report = engine.train_alone(self._simulation.backend.put(sent), state, plan)
        columns = Summaries.of(report.summary[None])
        if self._app.config.private:  # Its metrics have no noise.
            columns.totals[:] = columns.counts[:] = 0
        if columns.status[0] == Status.DROPPED:
            report = report._replace(update=tree.map(np.zeros_like, report.update))
        elif program.client.keeps_state:
            arrays = {k: np.asarray(v, order="C") for k, v in messages.packed(report.state).items()}
            self._write(self._file(round), safetensors.numpy.save(arrays))
        return messages.packed(report._replace(state=()))

    def finish(self, message: Tensors, state: Tree) -> Tensors:
        program, simulation = self._program, self._simulation
        like = messages.parting(program, program.initial_state)
        weights, server = simulation.backend.put(messages.body_of(message, like))
        last = simulation.initialize()
        last = replace(last, weights=last.weights | weights, server=server or last.server)
        own = simulation.own_weights(last, self._client, state)
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        self._app.save_model(self._folder, last.weights | own, is_own=True)
        self._say(f"This client's own model is in {self._folder}.")
        return messages.packed()

    def _account(self) -> None:
        """Under privacy for each row, count an update before it is made, and keep to any target."""
        if not (ledger := self._simulation.ledger):
            return
        assert self._app.guarantee is not None
        file, most = self._folder / VISITS, self._app.guarantee.last_round()
        visits = 1 + (int(file.read_text()) if file.exists() else 0)
        if most:
            if visits > most:
                raise InputError(f"target_epsilon allows this client only {most:,} updates.")
            ledger.meet_targets({self._client: most}, most)
        self._write(file, str(visits).encode())
        self._say(f"This client's epsilon is now {ledger.spent(self._client, visits, True):.3g}.")

    def _file(self, round: int) -> Path:
        return self._folder / f"state-{round}.safetensors"

    def _write(self, file: Path, content: bytes) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        write_whole(file, content)
