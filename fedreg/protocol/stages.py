"""The parts that change a client's rows, its batches, its update, or a round's updates.

A role whose row names a `Stage` has its part called there. See `roles.py`.
"""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar, get_type_hints

import numpy as np
from numpy.typing import NDArray

from fedreg.errors import InputError
from fedreg.protocol.context import Context
from fedreg.protocol.options import option, options_of
from fedreg.protocol.parts import RunPart
from fedreg.protocol.records import Array, ArraySpec, Cohort, Noise, Tensors, Tree
from fedreg.protocol.task import TaskKind

ROW_RANK = "fedreg/row_rank"
"""In `poison`, the column that ranks a client's rows evenly from 0 to 1, in a random order."""


class BatchStage(RunPart):
    """Its role's method takes `(ctx, batch)`, and returns the columns that it changes."""

    is_by_row: ClassVar[bool | None] = None
    """Whether no row has a say in what becomes of another, as privacy for each row needs."""
    rests_on: ClassVar[Mapping[str, Sequence[str]]] = {"is_by_row": ("apply",)}

    def noise(self, ctx: Context) -> Mapping[str, Noise]:
        """Declare arrays to draw for each example of each step. They arrive in `ctx.noise`."""
        return {}


class UpdateStage(RunPart):
    """Its role's method takes `(ctx, state, update)`, and returns the update and the next state."""

    error_feedback: bool = option(
        False, "Let each client keep what was lost, and add it to its next update."
    )
    compressed_channels: str | None = option(
        None, "The channels that it changes, joined by +. none is delta and all that are combined."
    )

    def init(self, ctx: Context, update: Tensors) -> Tree:
        """Return the state of a client that has sent nothing yet. `update` is one of zeros."""
        return ()

    def noise(self, ctx: Context, update: Mapping[str, ArraySpec]) -> Mapping[str, Noise]:
        """Declare arrays to draw for each client and round. They arrive in `ctx.noise`."""
        return {}

    def upload_bytes(self, ctx: Context, update: Mapping[str, ArraySpec]) -> int | None:
        """Return the size of one update, if it changes that."""
        return None


class Compressor(UpdateStage):
    """Stands between any client update and any aggregator. It gets an update without statistics."""

    def compress(self, ctx: Context, state: Tree, update: Tensors) -> tuple[Tensors, Tree]:
        """Return the update as the server decodes it, and the client's next state."""
        raise NotImplementedError

    def upload_bytes(self, ctx: Context, update: Mapping[str, ArraySpec]) -> int:
        """Return the size of one compressed update."""
        raise NotImplementedError


class Mixing(RunPart):
    """Changes a round's updates before any `CohortAggregator` gets them."""

    checked_with: ClassVar[Mapping[str, Any]] = {"aggregator": "median"}

    def mix(self, ctx: Context, cohort: Cohort) -> Tensors:
        """Return the stacked updates that take the place of `cohort.updates`, in their shapes."""
        raise NotImplementedError


class Augmentation(BatchStage):
    """Changes each batch that a client trains on, on the device. Test rows never meet it."""

    def apply(self, ctx: Context, batch: Tensors) -> Tensors:
        """Return the columns that it changes, with the shapes and types that they had."""
        raise NotImplementedError


class Chain(Augmentation):
    """Several augmentations, one after another. It has the options of all of them."""

    links: ClassVar[Sequence[type[Augmentation]]] = ()

    def notes(self, ctx: Context) -> Sequence[str]:
        return [note for link in self._made() for note in link.notes(ctx)]

    def obstacle(self, ctx: Context) -> str | None:
        return next(filter(None, (link.obstacle(ctx) for link in self._made())), None)

    def noise(self, ctx: Context) -> Mapping[str, Noise]:
        return {
            f"{place}/{name}": each
            for place, link in enumerate(self._made())
            for name, each in link.noise(ctx).items()
        }

    def apply(self, ctx: Context, batch: Tensors) -> Tensors:
        changed: Tensors = {}
        for place, link in enumerate(self._made()):
            noise = {name: ctx.noise[f"{place}/{name}"] for name in link.noise(ctx)}
            changed |= link.apply(replace(ctx, noise=noise), batch | changed)
        return changed

    def _made(self) -> list[Any]:
        made = [link() for link in self.links]
        for link in made:  # Past the parsing, since a run-time option may be an array here.
            vars(link).update({name: getattr(self, name) for name in options_of(type(link))})
        return made


def chain_of(links: Sequence[type[Augmentation]]) -> type[Chain]:
    """Return the part that stands for several, as `crop+flip` does."""
    options: dict[str, Any] = {}
    types: dict[str, Any] = {}
    for link in dict.fromkeys(links):
        for each in fields(link):
            if each.name in options:
                raise InputError(
                    f"Two of the augmentations have the option {each.name}. Rename one."
                )
            options[each.name], types[each.name] = copy.copy(each), get_type_hints(link)[each.name]
    kinds = [kind for kind in Chain.task_kinds if all(kind in link.task_kinds for link in links)]
    members = {
        "links": tuple(links),
        "task_kinds": kinds,
        "is_by_row": all(link.is_by_row for link in links),
        "__annotations__": types,
        "__module__": __name__,
        **options,
    }
    return type("+".join(link.__name__ for link in links), (Chain,), members)


class Buffer(RunPart):
    """Takes updates as they arrive, and says what a stale one counts for.

    A run that has one is asynchronous: `clients_per_round` clients are always at work, and a round
    is the server's step on a full buffer.
    """

    buffer_size: int = option(
        10, "Arrivals for each of the server's steps.", at_least=1, at_most=1000
    )

    rebases: ClassVar[bool] = False
    """Whether a delta is measured from the server's present weights, and not the fetched ones."""
    weighted: ClassVar[bool] = True
    """False if `receive` makes all clients count alike."""

    def notes(self, ctx: Context) -> Sequence[str]:
        updates = "one update" if self.buffer_size == 1 else f"{self.buffer_size:,} updates"
        alike = "" if self.weighted else " All clients count alike, whatever their weights."
        return [f"It is asynchronous, so a round is one step of the server, on {updates}.{alike}"]

    def receive(self, ctx: Context, delta: Tensors, weight: Array) -> tuple[Tensors, Array]:
        """Return the delta and the weight that the aggregator gets, given `ctx.staleness`."""
        return delta, weight


class Attack(RunPart):
    """What a fixed set of clients does wrong. Its methods apply to those clients alone."""

    attackers: float = option(0.2, "The share of all clients that attack.", at_least=0, at_most=1)

    def count(self, population: int) -> int:
        """Return how many clients attack: the nearest whole number to the share."""
        return math.floor(round(self.attackers * population, 6) + 0.5)

    def obstacle(self, ctx: Context) -> str | None:
        if self.attackers and not self.count(ctx.population):
            return f"attackers={self.attackers:g} of {ctx.population:,} is no client. Raise it."
        return None

    def poison(self, ctx: Context, batch: Tensors) -> Tensors:
        """Return the columns that an attacker trains on in place of its batch's."""
        return {}

    def noise(self, ctx: Context, update: Mapping[str, ArraySpec]) -> Mapping[str, Noise]:
        """Declare arrays to draw for each attacker and round: `ctx.noise` in `corrupt`."""
        return {}

    def corrupt(self, ctx: Context, update: Tensors, weight: Array) -> tuple[Tensors, Array]:
        """Return the update and the weight that an attacker sends in place of its own."""
        return update, weight

    def trigger(self, ctx: Context, batch: Tensors) -> Tensors:
        """Return the columns of a test batch as an attacker would give them, if it has a goal.

        `y` is the answer that it wants. `attack_success` is the share of such answers, among the
        rows whose true label is another.
        """
        return {}


class CohortAttack(Attack):
    """Attackers that see the round's honest updates, and collude."""

    def obstacle(self, ctx: Context) -> str | None:
        if self.attackers and ctx.cohort_size == 1:
            return "With one update a round, the attackers see no honest one, and can do nothing."
        return super().obstacle(ctx)

    def forge(self, ctx: Context, honest: Cohort, attackers: int) -> Tensors:
        """Return the update that all of the round's attackers send. `honest` is never empty."""
        raise NotImplementedError


class Shift(RunPart):
    """Gives each client's features a look of their own, in its training and its test rows."""

    task_kinds: ClassVar[Sequence[TaskKind]] = ("classification", "regression", "generation")

    def apply(
        self, x: NDArray[Any], client: int, clients: int, rng: np.random.Generator
    ) -> NDArray[Any]:
        """Return some rows of one of so many clients, in NumPy and in the same shape and type."""
        raise NotImplementedError
