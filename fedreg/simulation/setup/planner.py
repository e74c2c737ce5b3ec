"""Draws each round's plan from the seed's streams."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.engine.plan import ClientInputs, Plan, Steps, Work
from fedreg.engine.program.client import REDRAWN
from fedreg.engine.program.embeddings import TableRows
from fedreg.engine.program.framework import KEY, SAMPLERS, draw
from fedreg.engine.program.round import Program
from fedreg.engine.program.stages import scaled_pixels
from fedreg.protocol import Noise, Tensors, Tree
from fedreg.simulation.setup.batching import (
    Batching,
    Layout,
    poisson_batches,
)
from fedreg.simulation.setup.layouts import Federation, Layouts
from fedreg.simulation.setup.population import Population
from fedreg.streams import Purpose, Streams

_STREAMS = {
    "client_update": Purpose.CLIENT_NOISE,
    "aggregator": Purpose.TRANSFORM_NOISE,
    "attack": Purpose.ATTACK_NOISE,
}
_STAGES = Purpose.UPDATE_STAGE_NOISE


class Planner:
    """Plans the rounds of one program on one population."""

    def __init__(
        self,
        program: Program,
        population: Population,
        tables: Mapping[str, TableRows],
        seed: int,
        batching: Batching,
        noise_seed: int,
        federation: Federation | None = None,
    ) -> None:
        """What must stay secret for privacy comes from `noise_seed`.

        With a `federation`, the one client has all its rows, and keeps pace with its cohorts.
        """
        self._tables, self._noise_seed, self._is_pooled = tables, noise_seed, bool(federation)
        self._program, self._seed, self._shuffle = program, seed, batching.shuffle
        self.population = population
        self.layouts = Layouts(program, population, batching, federation)
        self.attackers = attackers(seed, len(population), program.client.attack.count)
        self.shapes, self.steps = self.layouts.shapes, self.layouts.steps
        self.server_work: Callable[[int], Tree] = lambda round: ()
        """Gives a round's `Plan.server_work`. It is set if the server has rows."""
        self._secret = {"aggregator", *program.parts.private}

    def plan(self, round: int, clients: NDArray[Any], turn: int = 0) -> Plan:
        """Return the plan for these clients. Each `turn` within a round has draws of its own."""
        server, streams = self._program.server, Streams(self._seed)
        noise = draw(server.noise, Streams(self._noise_seed).at(Purpose.AGGREGATOR_NOISE, round))
        rng = self._source(streams, "server_update").at(Purpose.SERVER_NOISE, round)
        batches = [
            [
                {
                    **draw(phase.noise, rng, phase.batch_size),
                    "mask": np.ones(phase.batch_size, np.float32),
                    "seed": rng.integers(2**30, size=2, dtype=np.int32),
                }
                for _ in range(phase.steps)
            ]
            for phase in server.phases
        ]
        seed = int(rng.integers(2**32)) if server.is_on_host else 0
        steps = self.steps(clients)
        attackers = self.attackers[clients]
        work = self.server_work(round)
        return _DrawnPlan(
            round,
            clients,
            steps,
            noise,
            batches,
            attackers,
            self,
            turn,
            server_work=work,
            seed=seed,
        )

    def arrival_inputs(self, round: int, clients: NDArray[Any]) -> ClientInputs:
        """Return what a streaming aggregator needs for each of a buffer's arrivals."""
        rng = Streams(self._noise_seed).at(Purpose.ARRIVAL_NOISE, round)
        noise = draw(self._program.client.noise["aggregator"], rng, len(clients))
        return ClientInputs({"aggregator": noise}, {}, (), self.population.facts(clients))

    def work(self, round: int, clients: NDArray[Any], turn: int = 0) -> Work:
        """Draw the work of these clients. Each one's is the same in any company."""
        program, streams = self._program, Streams(self._seed, turn)
        ids = clients.tolist()
        secret = self._source(streams, "client_update")
        drawn = [
            self._batches(streams, secret, round, *each)
            for each in zip(ids, self.layouts.of(clients), strict=True)
        ]
        # One more row moves the others to other places in a batch, and so to other masks and crops.
        by_place = secret if program.parts.protects("row") else streams
        keys = by_place.at(Purpose.DROPOUT, round).integers(2**30, size=(len(self.shapes), 2))
        counts = self.steps(clients)
        own = [phase.noise for phase in program.client.phases]
        noise = self._batch_noise(own, secret, Purpose.STEP_NOISE, round, ids, counts)
        staged = list(map(program.client.planned_stage_noise, range(len(own))))
        of_stages = self._batch_noise(staged, by_place, Purpose.STAGE_NOISE, round, ids, counts)
        step_keys = self._step_keys(secret, round, ids, counts)
        phases = []
        for phase in range(len(self.shapes)):
            offsets = np.concatenate([[0], np.cumsum(counts[:, phase])])
            owner = np.repeat(np.arange(len(ids)), counts[:, phase])
            step = np.arange(offsets[-1]) - offsets[owner]
            seeds = np.stack([clients[owner], step], axis=1) ^ keys[phase]
            phases.append(
                Steps(
                    offsets=offsets,
                    rows=np.concatenate([each[phase][0] for each in drawn]),
                    sizes=np.concatenate([each[phase][1] for each in drawn]),
                    seeds=np.hstack([seeds, step_keys[phase]]) if phase in step_keys else seeds,
                    noise=noise[phase] | of_stages[phase],
                )
            )
            if program.client.redraws(phase) and self.population.redraw:  # The server has none.
                phases[-1].noise[REDRAWN] = self._redrawn(phases[-1])

        table_rows = {column: each.of(clients) for column, each in self._tables.items()}
        attacks = self.attackers[clients] if program.client.attack.count else ()
        by_role, facts = self._client_noise(streams, round, ids), self.population.facts(clients)
        return Work(tuple(phases), ClientInputs(by_role, table_rows, attacks, facts))

    def _redrawn(self, steps: Steps) -> NDArray[Any]:
        """Return the `x` of each step, with the random transform drawn afresh."""
        found = np.zeros((*steps.rows.shape, *self._program.ctx.data.input_shape), np.float32)
        for step, rows, size, seeds in zip(
            found, steps.rows, steps.sizes, steps.seeds, strict=True
        ):
            x = self.population.redraw(rows[: max(1, size)], seeds[:2].tolist())
            step[: len(x)] = scaled_pixels(np, {"x": x})["x"]
            step[len(x) :] = step[0]
        return found

    def _source(self, streams: Streams, role: str) -> Streams:
        """Return the streams of a role's noise, which is secret if privacy rests on it."""
        return Streams(self._noise_seed, streams.turn) if role in self._secret else streams

    def _step_keys(
        self, streams: Streams, round: int, clients: list[int], counts: NDArray[Any]
    ) -> dict[int, NDArray[Any]]:
        """Draw a key for each step of each phase that has `step_noise`."""
        phases = self._program.client.phases
        keys: dict[int, list[Any]] = {at: [] for at, each in enumerate(phases) if each.step_noise}
        for client, steps in zip(clients, counts.tolist(), strict=True) if keys else ():
            rng = streams.at(Purpose.STEP_KEYS, round, client)
            for phase, own in keys.items():
                own.append(rng.integers(2**24, size=(steps[phase], *KEY.shape)))
        return {phase: np.concatenate(own) for phase, own in keys.items()}

    def _client_noise(self, streams: Streams, round: int, clients: list[int]) -> dict[str, Tensors]:
        """Draw each role's noise for some clients. Roles that share a stream draw in turn."""
        declared = self._program.client.noise
        noise = {
            role: {k: np.zeros((len(clients), *v.shape), np.float32) for k, v in own.items()}
            for role, own in declared.items()
        }
        drawing = [role for role, own in declared.items() if own]
        for purpose, group in itertools.groupby(drawing, lambda role: _STREAMS.get(role, _STAGES)):
            roles = list(group)
            source = self._source(streams, max(roles, key=self._secret.__contains__))
            for place, client in enumerate(clients):
                if purpose != Purpose.ATTACK_NOISE or self.attackers[client]:
                    rng = source.at(purpose, round, client)
                    for role, name in ((r, n) for r in roles for n in sorted(declared[r])):
                        fill = getattr(rng, SAMPLERS[declared[role][name].distribution])
                        fill(dtype=np.float32, out=noise[role][name][place, ...])
        return noise

    def _batches(
        self, streams: Streams, secret: Streams, round: int, client: int, layouts: Sequence[Layout]
    ) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        """Return the rows and the sizes of one client's batches, in each phase."""
        own, drawn = self.population.rows_of(client), {}
        if self.layouts.has_poisson:
            coins = secret.at(Purpose.POISSON_BATCHES, round, client)
            drawn = {
                phase: poisson_batches(layout, own, coins)
                for phase, layout in enumerate(layouts)
                if layout.chance is not None
            }
        rng = streams.at(Purpose.BATCHES, round, client) if self._shuffle else None
        order = own if rng is None else rng.permutation(own)
        if rng is None and self._is_pooled:  # It goes on where it stopped.
            order = np.roll(order, -(round - 1) * int(layouts[0].sizes.sum()))
        found = []
        for phase, layout in enumerate(layouts):
            passes = order if layout.chosen is None else order[layout.chosen]
            if layout.epochs > 1:
                passes = passes[None].repeat(layout.epochs, axis=0)
                if rng is not None:
                    rng.permuted(passes[1:], axis=1, out=passes[1:])
            found.append(drawn.get(phase) or (passes.take(layout.places), layout.sizes))
        return found

    def _batch_noise(
        self,
        phases: Sequence[Mapping[str, Noise]],
        streams: Streams,
        purpose: Purpose,
        round: int,
        clients: Sequence[int],
        counts: NDArray[Any],
    ) -> list[Tensors]:
        if not any(phases):
            return [{} for _ in phases]
        drawn: list[list[Tensors]] = [[] for _ in phases]
        for client, steps in zip(clients, counts.tolist(), strict=True):
            rng = streams.at(purpose, round, client)
            for index, noise in enumerate(phases):
                drawn[index].append(draw(noise, rng, steps[index], self.shapes[index].width))
        return [_join(each) for each in drawn]


@dataclass(frozen=True)
class _DrawnPlan(Plan):
    planner: Planner
    turn: int

    def work(self, members: Sequence[int]) -> Work:
        return self.planner.work(self.round, self.clients[members], self.turn)


def _join(drawn: Sequence[Tensors]) -> Tensors:
    if len(drawn) == 1:
        return drawn[0]
    return {name: np.concatenate([each[name] for each in drawn]) for name in drawn[0]}


def attackers(seed: int, population: int, count: int) -> NDArray[Any]:
    """Return whether each client attacks. A larger count keeps the attackers of a smaller one."""
    attacks = np.zeros(population, bool)
    if count:
        attacks[Streams(seed).at(Purpose.ATTACKERS).permutation(population)[:count]] = True
    return attacks
