"""Every client's steps in a round, which follow from its size and its own options."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.engine.plan import PhaseShape
from fedreg.engine.program.round import Program
from fedreg.errors import InputError
from fedreg.protocol import Noise, Phase, ServerPhase
from fedreg.simulation.setup.batching import Batching, Layout, count_steps, lay_out, pooled_layout
from fedreg.simulation.setup.population import Population

MOST_NUMBERS = 100_000_000
"""In the plan of one phase: the rows and the noise of its batches, which are held in memory."""
FREE_EPOCHS = 100
"""A phase of up to so many epochs may exceed that, so that large data is never refused."""
CLIENTS_AT_ONCE = 256
"""About so many of a cohort have their work drawn at a time."""


class Federation(NamedTuple):
    """The clients that a central run stands in for."""

    sizes: NDArray[Any]
    cohort: int


class Layouts:
    """Clients with one size and the same phases are a *group*, and share their layouts."""

    def __init__(
        self,
        program: Program,
        population: Population,
        batching: Batching,
        federation: Federation | None,
    ) -> None:
        forms, form_of = _forms(program, population)
        largest = max(1, int(population.sizes.max()))
        keys, self._groups = np.unique(
            form_of * (largest + 1) + population.sizes, return_inverse=True
        )
        groups = [(forms[key // (largest + 1)], key % (largest + 1)) for key in keys.tolist()]
        # Each group has a layout, and the work of some clients is drawn beside those.
        shares = np.bincount(self._groups) / len(population)
        copies = np.maximum(1, min(program.cohort_size, CLIENTS_AT_ONCE) * shares).tolist()
        for phase in program.server.phases:
            _require_server_room(phase)
        by_phase, self.shapes = [], list[PhaseShape]()
        for place in range(len(forms[0])):
            own = [
                (form[place], size, batching.width(form[place], largest)) for form, size in groups
            ]
            _require_room(own, copies, program.client.batch_noise(place), batching)
            layouts = [lay_out(*each, batching) for each in own]
            if federation:
                layouts = [pooled_layout(own[0][0], *federation, batching)]
            width = max(each.width for each in layouts)
            by_phase.append([each.widened(width) for each in layouts])
            self.shapes.append(self._shape(by_phase[-1]))
        self._layouts = [[each[group] for each in by_phase] for group in range(len(groups))]
        self._steps = np.array([[len(each.sizes) for each in row] for row in self._layouts], int)
        self._examples = np.array(
            [[each.sizes.sum() for each in row] for row in self._layouts], int
        )
        self._work = self._examples @ np.array([phase.cost for phase in forms[0]], int)
        self.pace = 1
        """How many passes a client makes for each that is planned. One on the host may differ."""
        self.has_poisson = any(phase.is_poisson for phase in forms[0])
        self.too_short = [
            (phase, int(is_short.sum()))
            for place, phase in enumerate(forms[0])
            if (is_short := self._steps[self._groups, place] < phase.fewest_steps).any()
        ]
        """The phases in which some clients have fewer than the `fewest_steps`, and how many."""

    def of(self, clients: NDArray[Any]) -> list[Sequence[Layout]]:
        """Return each of these clients' layout of each phase."""
        return [self._layouts[group] for group in self._groups[clients].tolist()]

    def steps(self, clients: NDArray[Any]) -> NDArray[Any]:
        """Return the number of steps of each of these clients in each phase."""
        return np.asarray(self._steps[self._groups[clients]])

    def examples(self, clients: NDArray[Any]) -> list[int]:
        """Return the number of examples that these clients process in each phase."""
        return [int(count) for count in self._examples[self._groups[clients]].sum(axis=0)]

    def work(self, clients: NDArray[Any]) -> NDArray[Any]:
        """Return the examples that each of these clients is charged for on the simulated clock."""
        return np.asarray(self._work[self._groups[clients]] * self.pace)

    def _shape(self, layouts: Sequence[Layout]) -> PhaseShape:
        steps, width = np.array([len(each.sizes) for each in layouts]), layouts[0].width
        sizes = np.unique(np.concatenate([each.sizes for each in layouts])).tolist()
        widths = tuple(sizes if layouts[0].chance is None else [width])
        return PhaseShape(width, int(steps.max()), float(steps[self._groups].mean()), widths)


def _forms(program: Program, population: Population) -> tuple[list[Sequence[Phase]], NDArray[Any]]:
    """Return the different lists of phases that the clients have, and each client's."""
    usual = program.client.phases
    if not program.parts.differing:
        return [usual], population.variants

    def rest(phase: Phase) -> Phase:
        return replace(phase, batch_size=None, epochs=1, steps=None, select=None)

    forms: dict[Any, tuple[int, Sequence[Phase]]] = {}
    numbers = []
    for client in population.firsts.tolist():
        phases = program.client.phases_of(population.update_of(client))
        if list(map(rest, phases)) != list(map(rest, usual)):
            raise ValueError("clients' phases may differ only in their batches, epochs and steps")
        key = tuple((each.batch_size, each.epochs, each.steps, each.select) for each in phases)
        numbers.append(forms.setdefault(key, (len(forms), phases))[0])
    return [phases for _, phases in forms.values()], np.array(numbers)[population.variants]


def _require_room(
    groups: Sequence[tuple[Phase, int, int]],
    copies: Sequence[float],
    noise: Mapping[str, Noise],
    batching: Batching,
) -> None:
    """Refuse a phase that is too long for so many clients of each group's size and width."""
    counts = [count_steps(*each, batching) for each in groups]
    if all(steps <= FREE_EPOCHS * batches for batches, steps in counts):
        return
    # Capped, since a float can't hold every whole number.
    held = sum(each * min(steps, 2**63) for each, (_, steps) in zip(copies, counts, strict=True))
    width = max(width for _, _, width in groups)
    each_step = width * (1 + _size_of(noise)) + 3  # With its size and its two seeds.
    if held * each_step > MOST_NUMBERS:
        name, longest = groups[0][0].name, max(steps for _, steps in counts)
        raise InputError(
            f"the phase {name!r} has up to {longest:,} steps for a client in one round. Its "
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
