"""Draws each round's plan from the seed's streams."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.data.clients import Clients
from fedreg.engine.plan import ClientInputs, PhaseShape, Plan, Steps, Work
from fedreg.engine.program.embeddings import TableRows
from fedreg.engine.program.round import Program
from fedreg.errors import InputError
from fedreg.protocol import Noise, Phase, ServerPhase, Tensors
from fedreg.simulation.setup.batching import Batching, Layout, count_steps, lay_out, pooled_layout
from fedreg.streams import Purpose, Streams

MOST_NUMBERS = 100_000_000
"""In the plan of one phase: the rows and the noise of its batches, which are held in memory."""
FREE_EPOCHS = 100
"""A phase of up to so many epochs may exceed that, so that large data is never refused."""
CLIENTS_AT_ONCE = 256
"""About so many of a cohort have their work drawn at a time."""
_SAMPLERS = {"normal": "standard_normal", "uniform": "random"}
_STREAMS = {
    "client_update": Purpose.CLIENT_NOISE,
    "aggregator": Purpose.TRANSFORM_NOISE,
    "attack": Purpose.ATTACK_NOISE,
}
_STAGES = Purpose.UPDATE_STAGE_NOISE


class Federation(NamedTuple):
    """The clients that a central run stands in for."""

    sizes: NDArray[Any]
    cohort: int


def draw(noise: Mapping[str, Noise], rng: np.random.Generator, *leading: int) -> Tensors:
    """Draw declared noise, behind some leading axes."""
    return {
        name: getattr(rng, _SAMPLERS[each.distribution])((*leading, *each.shape), dtype=np.float32)
        for name, each in sorted(noise.items())
    }


class Planner:
    """Plans the rounds of one program on one population."""

    def __init__(
        self,
        program: Program,
        data: Clients,
        tables: Mapping[str, TableRows],
        seed: int,
        batching: Batching,
        noise_seed: int,
        federation: Federation | None = None,
    ) -> None:
        """The aggregator's noise comes from `noise_seed`.

        With a `federation`, the one client has all its rows, and keeps pace with its cohorts.
        """
        self._tables, self._noise_seed, self._is_pooled = tables, noise_seed, bool(federation)
        self._program, self._seed, self._shuffle = program, seed, batching.shuffle
        self.attackers = attackers(seed, len(data), program.client.attack.count)
        # Slicing a memory map is several times slower than slicing a plain array.
        self._rows, self._offsets = np.asarray(data.rows), np.asarray(data.offsets)
        sizes, self._size_index = np.unique(np.diff(self._offsets), return_inverse=True)
        largest = max(1, int(sizes[-1]))
        phases = program.client.phases
        widths = [batching.width(phase, largest) for phase in phases]
        at_once = min(program.cohort_size, CLIENTS_AT_ONCE)
        shares = np.bincount(self._size_index) / len(data)
        # Each size has a layout, and the work of some clients is drawn beside those.
        copies = dict(zip(sizes.tolist(), np.maximum(1, at_once * shares).tolist(), strict=True))
        for place, (phase, width) in enumerate(zip(phases, widths, strict=True)):
            _require_room(
                replace(phase, noise=program.client.step_noise(place)), width, batching, copies
            )
        for server_phase in program.server.phases:
            _require_server_room(server_phase)
        self._layouts = [
            [
                lay_out(phase, int(size), width, batching)
                for phase, width in zip(phases, widths, strict=True)
            ]
            for size in sizes
        ]
        if federation:
            paced = [pooled_layout(phase, *federation, batching) for phase in phases]
            widths, self._layouts = [each[0] for each in paced], [[each[1] for each in paced]]
        self._steps = np.array([[len(each.sizes) for each in row] for row in self._layouts], int)
        self._examples = np.array(
            [[each.sizes.sum() for each in row] for row in self._layouts], int
        )
        self.shapes = [
            PhaseShape(
                width=width,
                most_steps=int(self._steps[:, phase].max()),
                mean_steps=float(self._steps[self._size_index, phase].mean()),
                batch_sizes=tuple(
                    np.unique(np.concatenate([row[phase].sizes for row in self._layouts])).tolist()
                ),
            )
            for phase, width in enumerate(widths)
        ]

    def plan(self, round: int, clients: NDArray[Any], turn: int = 0) -> Plan:
        """Return the plan for these clients. Each `turn` within a round has draws of its own."""
        server, streams = self._program.server, Streams(self._seed)
        noise = draw(server.noise, Streams(self._noise_seed).at(Purpose.AGGREGATOR_NOISE, round))
        rng = streams.at(Purpose.SERVER_NOISE, round)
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
        steps = self.steps(clients)
        attackers = self.attackers[clients]
        return _DrawnPlan(round, clients, steps, noise, batches, attackers, self, turn)

    def arrival_noise(self, round: int, count: int) -> Tensors:
        """Draw what a streaming aggregator has declared, for each of a buffer's arrivals."""
        rng = Streams(self._noise_seed).at(Purpose.ARRIVAL_NOISE, round)
        return draw(self._program.client.noise["aggregator"], rng, count)

    def steps(self, clients: NDArray[Any]) -> NDArray[Any]:
        """Return the number of steps of each of these clients in each phase."""
        return np.asarray(self._steps[self._size_index[clients]])

    def examples(self, clients: NDArray[Any]) -> list[int]:
        """Return the number of examples that these clients process in each phase."""
        return [int(count) for count in self._examples[self._size_index[clients]].sum(axis=0)]

    def examples_of_each(self, clients: NDArray[Any]) -> NDArray[Any]:
        """Return the number of examples that each of these clients processes in a round."""
        return np.asarray(self._examples[self._size_index[clients]].sum(axis=1))

    def work(self, round: int, clients: NDArray[Any], turn: int = 0) -> Work:
        """Draw the work of these clients. Each one's is the same in any company."""
        program, streams = self._program, Streams(self._seed, turn)
        ids = clients.tolist()
        layouts = [self._layouts[index] for index in self._size_index[clients].tolist()]
        rows = [self._client_rows(streams, round, *each) for each in zip(ids, layouts, strict=True)]
        keys = streams.at(Purpose.DROPOUT, round).integers(2**30, size=(len(self.shapes), 2))
        counts = self.steps(clients)
        own = [phase.noise for phase in program.client.phases]
        noise = self._step_noise(own, streams, Purpose.STEP_NOISE, round, ids, counts)
        staged = [program.client.stage_noise] * len(own)
        of_stages = self._step_noise(staged, streams, Purpose.STAGE_NOISE, round, ids, counts)
        phases = []
        for phase in range(len(self.shapes)):
            offsets = np.concatenate([[0], np.cumsum(counts[:, phase])])
            owner = np.repeat(np.arange(len(ids)), counts[:, phase])
            step = np.arange(offsets[-1]) - offsets[owner]
            phases.append(
                Steps(
                    offsets=offsets,
                    rows=np.concatenate([each[phase] for each in rows]),
                    sizes=np.concatenate([each[phase].sizes for each in layouts]),
                    seeds=np.stack([clients[owner], step], axis=1) ^ keys[phase],
                    noise=noise[phase] | of_stages[phase],
                )
            )

        table_rows = {column: each.of(clients) for column, each in self._tables.items()}
        attacks = self.attackers[clients] if program.client.attack.count else ()
        inputs = ClientInputs(self._client_noise(streams, round, ids), table_rows, attacks)
        return Work(tuple(phases), inputs)

    def _client_noise(self, streams: Streams, round: int, clients: list[int]) -> dict[str, Tensors]:
        """Draw each role's noise for some clients. Roles that share a stream draw in turn."""
        declared = self._program.client.noise
        noise = {
            role: {k: np.zeros((len(clients), *v.shape), np.float32) for k, v in own.items()}
            for role, own in declared.items()
        }
        drawing = [role for role, own in declared.items() if own]
        for purpose, group in itertools.groupby(drawing, lambda role: _STREAMS.get(role, _STAGES)):
            is_secret, roles = purpose == Purpose.TRANSFORM_NOISE, list(group)
            source = Streams(self._noise_seed, streams.turn) if is_secret else streams
            for place, client in enumerate(clients):
                if purpose != Purpose.ATTACK_NOISE or self.attackers[client]:
                    rng = source.at(purpose, round, client)
                    for role, name in ((r, n) for r in roles for n in sorted(declared[r])):
                        fill = getattr(rng, _SAMPLERS[declared[role][name].distribution])
                        fill(dtype=np.float32, out=noise[role][name][place, ...])
        return noise

    def _client_rows(
        self, streams: Streams, round: int, client: int, layouts: Sequence[Layout]
    ) -> list[NDArray[Any]]:
        order = self._rows[self._offsets[client] : self._offsets[client + 1]]
        rng = streams.at(Purpose.BATCHES, round, client) if self._shuffle else None
        order = order if rng is None else rng.permutation(order)
        if rng is None and self._is_pooled:  # It goes on where it stopped.
            order = np.roll(order, -(round - 1) * int(layouts[0].sizes.sum()))
        rows = []
        for layout in layouts:
            passes = order if layout.chosen is None else order[layout.chosen]
            if layout.epochs > 1:
                passes = passes[None].repeat(layout.epochs, axis=0)
                if rng is not None:
                    rng.permuted(passes[1:], axis=1, out=passes[1:])
            rows.append(passes.take(layout.places))
        return rows

    def _step_noise(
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


def _require_room(
    phase: Phase, width: int, batching: Batching, clients: Mapping[int, float]
) -> None:
    """Refuse a phase that is too long for so many clients of each size."""
    counts = {size: count_steps(phase, size, width, batching) for size in clients}
    if all(steps <= FREE_EPOCHS * batches for batches, steps in counts.values()):
        return
    # Capped, since a float can't hold every whole number.
    held = sum(copies * min(counts[size][1], 2**63) for size, copies in clients.items())
    each_step = width * (1 + _size_of(phase.noise)) + 3  # With its size and its two seeds.
    if held * each_step > MOST_NUMBERS:
        longest = max(steps for _, steps in counts.values())
        raise InputError(
            f"the phase {phase.name!r} has up to {longest:,} steps for a client in one round. Its "
            f"plan would hold {held * each_step:,.0f} numbers, and the limit is {MOST_NUMBERS:,}. "
            "Lower its epochs or steps, and run more rounds instead."
        )


def _require_server_room(phase: ServerPhase) -> None:
    # Each step has arrays of its own, which cost as much as a hundred numbers.
    numbers = int(phase.steps) * (phase.batch_size * (1 + _size_of(phase.noise)) + 100)
    if numbers > MOST_NUMBERS:
        raise InputError(
            f"the server's phase {phase.name!r} has {phase.steps:,} steps of {phase.batch_size:,} "
            f"examples in one round. Its plan would hold {numbers:,} numbers, and the limit is "
            f"{MOST_NUMBERS:,}. Lower its steps or its batch size."
        )


def _size_of(noise: Mapping[str, Noise]) -> int:
    return sum(math.prod(each.shape) for each in noise.values())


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
