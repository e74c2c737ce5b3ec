"""The values that pass between parts. Those with arrays are tuples, so frameworks trace them."""

import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fedreg.errors import InputError, suggest

Array: TypeAlias = Any
"""An array of the back end that is running."""
Tree: TypeAlias = Any
"""Arrays in nested dicts, tuples and lists. `()` is the empty tree."""
Tensors: TypeAlias = dict[str, Array]
"""Arrays by name, such as weights (`dense0/kernel`) or a batch (`x`, `y`, `mask`, `seed`)."""
Kind: TypeAlias = Literal["trainable", "statistic", "frozen", "local", "local-statistic"]
"""How a weight is treated. The reference on the protocol has the table."""


@dataclass(frozen=True)
class ArraySpec:
    """An array's shape and type, without its values."""

    shape: tuple[int, ...]
    """The length of each axis."""
    dtype: np.dtype[Any]
    """NumPy's name for the type."""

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
    """A random float32 input, drawn for the round's plan."""

    shape: tuple[int, ...] = ()
    """The shape of one draw."""
    distribution: Literal["normal", "uniform"] = "normal"
    """`normal` is the standard one, and `uniform` is on [0, 1)."""


@dataclass(frozen=True)
class Phase:
    """A run of steps on a client, and the examples that each step sees.

    The client's examples are put in order once a round and cut into batches, of which the last may
    be short.
    """

    name: str
    """What `ctx.phase` and the counters call it."""
    batch_size: int | None
    """The examples in a batch. None is all of them."""
    epochs: int | None = 1
    """How often the batches are repeated. None is without end."""
    steps: int | None = None
    """A cap on the steps."""
    select: Callable[[int], Sequence[int]] | None = None
    """Given the number of batches, picks this phase's."""
    noise: Mapping[str, Noise] = field(default_factory=dict)
    """Arrays to draw for every example of every step, which arrive in the batch."""
    frozen: Collection[str] = ()
    """Weights that have that kind in `ctx.kinds` meanwhile, so that `LocalSGD` leaves them."""
    is_poisson: bool = False
    """Whether each step draws every row anew, with the chance `batch_size` over the client's size.

    There are as many steps as otherwise. Such a batch is padded, and may have no real row.
    """
    step_noise: Mapping[str, Noise] = field(default_factory=dict)
    """Arrays to draw once for every step, which arrive in `ctx.noise`."""
    trains: bool = True
    """If false, it only measures. It then leaves out no short batch, and nothing is augmented."""
    before_scoring: bool = False
    """Whether a client also runs it before it is scored, to bring its state up to date."""
    cost: int = 1
    """On the simulated clock, each of its examples takes as long as so many."""
    fewest_steps: int = 0
    """A client with fewer steps learns nothing. The run warns of some, and is skipped for all."""

    def __post_init__(self) -> None:
        if self.epochs is None and self.steps is None:
            raise ValueError(f"the phase {self.name!r} never ends: give it epochs or steps")
        if self.is_poisson and self.select:
            raise ValueError(f"the phase {self.name!r} draws its batches, so it can't select any")


@dataclass(frozen=True)
class ServerPhase:
    """A run of steps on the server, whose batches hold noise and no data."""

    name: str
    """What `ctx.phase` and the counters call it."""
    batch_size: int
    """The draws of noise in a batch."""
    steps: int
    """The steps in each round."""
    noise: Mapping[str, Noise] = field(default_factory=dict)
    """Arrays to draw, which arrive in the batch."""


@dataclass(frozen=True)
class Privacy:
    """Gaussian noise on a sum, of `noise_multiplier` times the bound on one term's L2 norm."""

    noise_multiplier: float
    """The noise's standard deviation, over the bound on a term's norm."""
    delta: float = 1e-5
    """The delta at which epsilon is given."""
    accountant: Literal["rdp", "pld"] = "rdp"
    """`pld` is tighter, and needs Poisson sampling."""
    max_epsilon: float | None = None
    """A run stops before the round that would exceed it."""
    target_epsilon: float | None = None
    """fedreg sets the option that `noise_option` names to the least that meets this."""
    target_rounds: int | None = None
    """The rounds that `target_epsilon` is for. None stands for those of `fedreg bench`."""
    noise_option: str = "noise_multiplier"
    """The part's option that holds the multiplier."""
    unit: Literal["client", "row"] = "client"
    """What is protected. A client is a term in each round, and a row in each Poisson step."""


@dataclass(frozen=True)
class Channel:
    """How some of a client's arrays reach the server. They may take several of these ways."""

    combined: bool = False
    """Through the aggregator."""
    summed: bool = False
    """As their plain sum over the usable updates, in `ctx.server.summed`."""
    stacked: bool = False
    """With a row for each usable update, in `ctx.server.stacked`."""
    is_free: bool = False
    """Whether they cost no bytes, since the server knows them or they fit in a message's header."""


DELTA, EXTRAS = "delta", "extras/"
"""The channel of the weights' changes, and what starts the name of all else in an update."""


def channel_of(name: str) -> str:
    """Return the channel of one of an update's arrays: `control` for `extras/control/w`."""
    return name.split("/")[1] if name.startswith(EXTRAS) else DELTA


def in_channels(update: Mapping[str, Any], channels: str | None) -> dict[str, Any]:
    """Return an update's arrays in some channels, whose names are joined by +. None is all."""
    known = sorted(set(map(channel_of, update)))
    wanted = [each.strip() for each in channels.split("+")] if channels else known
    if unknown := [each for each in wanted if each not in known]:
        raise InputError(f"The update has no channel {unknown[0]!r}. {suggest(unknown[0], known)}")
    return {name: value for name, value in update.items() if channel_of(name) in wanted}


class Mean(NamedTuple):
    """A metric as a sum and a count, which are added over steps and clients and divided last."""

    total: Array
    """The sum of the values."""
    examples: Array
    """How many there are."""


class Broadcast(NamedTuple):
    """What the server sends to each client."""

    weights: Tensors
    """The weights that clients start from."""
    extras: Tree = ()
    """Any other arrays that they get."""


class ClientOutput(NamedTuple):
    """What a client's round ends with."""

    delta: Tensors
    """The new weights minus the broadcast ones. It may leave some out."""
    weight: Array
    """How much the update counts. With 0 it is ignored."""
    metrics: Mapping[str, Mean] = {}
    """The training metrics, such as `loss`."""
    extras: Mapping[str, Array] = {}
    """Any other arrays to send. A name, up to any `/`, is that of the array's channel."""
    state: Tree = ()
    """What the client keeps for its next round."""


class Cohort(NamedTuple):
    """A round's usable updates, stacked along a first axis in the order of `clients`."""

    updates: Tensors
    """By name, a stack with a row for each client."""
    weights: Array
    """How much each update counts."""
    clients: Array
    """Each one's index in the population."""


class Combined(NamedTuple):
    """An aggregator's result."""

    update: Tensors
    """One update, with the clients' names and shapes."""
    state: Tree = ()
    """The aggregator's next state."""
    metrics: Mapping[str, Array] = {}
    """Scalars for the history, where their names start with `aggregator_`."""


class Aggregate(NamedTuple):
    """The combined update as the server gets it: the trainable weights' delta, and the extras."""

    delta: Tensors
    """The change of each trainable weight."""
    extras: Tensors
    """The clients' other arrays, combined in the same way."""
    updates: Array
    """How many went into it, as a float. Under privacy that is secret, so it is the expected."""


class ServerOutput(NamedTuple):
    """The weights that the server changed, and its next state."""

    weights: Tensors
    """The new value of each weight that changed."""
    state: Tree = ()
    """The server update's next state."""
    metrics: Mapping[str, Array] = {}
    """Scalars for the history, where their names start with `server_`."""
