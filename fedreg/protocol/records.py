"""The values that pass between parts. Those with arrays are tuples, so frameworks trace them."""

import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""An array of the back end that is running."""
Tree: TypeAlias = Any
"""Arrays in nested dicts, tuples and lists. `()` is the empty tree."""
Tensors: TypeAlias = dict[str, Array]
"""Arrays by name, such as weights (`dense0/kernel`) or a batch (`x`, `y`, `mask`, `seed`)."""
Kind: TypeAlias = Literal["trainable", "statistic", "frozen", "local", "local-statistic"]


@dataclass(frozen=True)
class ArraySpec:
    """An array's shape and type, without its values."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def spec_of(array: Any) -> ArraySpec:
    """Return the shape and type of an array of any framework."""
    return ArraySpec(tuple(array.shape), _numpy_dtype(array.dtype))


@functools.lru_cache(maxsize=None, typed=True)
def _numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """A type that NumPy doesn't know goes by the Array API's name, as in `library.float32`."""
    try:
        return np.dtype(getattr(dtype, "as_numpy_dtype", dtype))  # type: ignore[no-any-return]
    except TypeError:
        return np.dtype(str(dtype).rpartition(".")[2])


@dataclass(frozen=True)
class Noise:
    """A random float32 input, drawn for the round's plan: standard normal, or uniform on [0, 1)."""

    shape: tuple[int, ...] = ()
    distribution: Literal["normal", "uniform"] = "normal"


@dataclass(frozen=True)
class Phase:
    """A run of steps on a client, and the examples that each step sees.

    The client's examples are put in order once a round and cut into batches, of which the last may
    be short. `select`, given the number of batches, picks those of this phase. They are repeated
    `epochs` times (None: without end) and cut to `steps`. `noise` is drawn for every example of
    every step, and arrives in the batch. The weights in `frozen` have that kind in `ctx.kinds`
    during these steps, so `LocalSGD` leaves them as they are.
    """

    name: str
    batch_size: int | None
    epochs: int | None = 1
    steps: int | None = None
    select: Callable[[int], Sequence[int]] | None = None
    noise: Mapping[str, Noise] = field(default_factory=dict)
    frozen: Collection[str] = ()

    def __post_init__(self) -> None:
        if self.epochs is None and self.steps is None:
            raise ValueError(f"the phase {self.name!r} never ends: give it epochs or steps")


@dataclass(frozen=True)
class ServerPhase:
    """A run of steps on the server, whose batches hold noise and no data."""

    name: str
    batch_size: int
    steps: int
    noise: Mapping[str, Noise] = field(default_factory=dict)


@dataclass(frozen=True)
class Privacy:
    """Each round, Gaussian noise of `noise_multiplier` times the bound on one update's L2 norm."""

    noise_multiplier: float
    delta: float = 1e-5
    accountant: Literal["rdp", "pld"] = "rdp"
    max_epsilon: float | None = None
    target_epsilon: float | None = None
    """fedreg sets the option that `noise_option` names to the least that meets this."""
    target_rounds: int | None = None
    """The rounds that `target_epsilon` is for. None stands for those of `fedreg bench`."""
    noise_option: str = "noise_multiplier"
    """The aggregator's option that holds the multiplier."""


class Mean(NamedTuple):
    """A metric as a sum and a count, which are added over steps and clients and divided last."""

    total: Array
    examples: Array


class Broadcast(NamedTuple):
    """What the server sends to each client."""

    weights: Tensors
    extras: Tree = ()


class ClientOutput(NamedTuple):
    """What a client's round ends with. `delta` and `extras` are sent; `state` stays."""

    delta: Tensors
    weight: Array
    metrics: Mapping[str, Mean] = {}
    extras: Mapping[str, Array] = {}
    state: Tree = ()


class Cohort(NamedTuple):
    """A round's usable updates, stacked along a first axis in the order of `clients`."""

    updates: Tensors
    weights: Array
    clients: Array


class Combined(NamedTuple):
    """An aggregator's result: one update with the clients' names and shapes, and its next state."""

    update: Tensors
    state: Tree = ()
    metrics: Mapping[str, Array] = {}


class Aggregate(NamedTuple):
    """The combined update as the server gets it: the trainable weights' delta, and the extras."""

    delta: Tensors
    extras: Tensors
    updates: Array
    """How many went into it, as a float. Under privacy that is secret, so it is the expected."""


class ServerOutput(NamedTuple):
    """The weights that the server changed, and its next state."""

    weights: Tensors
    state: Tree = ()
    metrics: Mapping[str, Array] = {}
