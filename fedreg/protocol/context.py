"""What a part may know of the run. It is the first argument of most of a part's methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from fedreg.protocol.dataset import DataSpec
from fedreg.protocol.records import Array, Kind, Tensors, Tree


class Client(ABC):
    """What a client knows of itself, as `ctx.client`."""

    @property
    @abstractmethod
    def index(self) -> Array:
        """Its place in the population, as an int32 scalar."""

    @property
    @abstractmethod
    def size(self) -> Array:
        """The number of its training rows, as a float32 scalar."""

    @property
    @abstractmethod
    def class_counts(self) -> Array:
        """How often each class is among its training labels, as float32."""

    @property
    @abstractmethod
    def options(self) -> Tensors:
        """Its values of the options that may differ, as float32. `none` and `all` are infinite."""

    @property
    @abstractmethod
    def holds(self) -> Tensors:
        """What its client update's `holds` gives."""


@dataclass(frozen=True)
class Server:
    """What the server has, as `ctx.server`."""

    weights: Tensors
    """Its weights, as they were before this round's step."""
    state: Tree
    """The server update's state, likewise."""
    rows: Tensors = field(default_factory=dict)
    """Its `server_data` as one batch, while it aggregates and steps. It may lack `y`."""
    train: Any = None
    """`train()` gives the update that a new client would send, if it had those rows."""
    summed: Tensors = field(default_factory=dict)
    """In the server update's `apply`, the sum of each array in a summed channel."""
    stacked: Any = None
    """Likewise, a `Cohort` with the arrays of the stacked channels, if there are any."""


@dataclass(frozen=True)
class Context:
    """What a part may know of the run."""

    xp: Any
    """The array namespace of the back end."""
    device: str
    """`cpu` or `gpu`."""
    round: Array
    """The round, counted from 1, as an int32 scalar. It is 0 in `init`."""
    population: int
    """The number of training clients."""
    cohort_size: int
    """The expected number of clients a round. In asynchronous rounds it is the buffer's size."""
    data: DataSpec
    """What a model must know of the data."""
    model: Any
    """The run's `Model`."""
    kinds: Mapping[str, Kind]
    """Each weight's kind, by its name."""
    grad: Callable[[Callable[[Tensors], tuple[Array, Tree]], Tensors], tuple[Tensors, Tree]]
    """For a function from tensors to (a scalar, anything), gives (its gradients, that anything)."""
    private: bool = False
    """Whether the aggregate holds noise for differential privacy."""
    phase: str | None = None
    """The name of the phase, in `step`."""
    noise: Tensors = field(default_factory=dict)
    """The random arrays that the part declared."""
    precision: str = "float32"
    """That of the inputs of matrix products and convolutions, in a client's training steps."""
    asynchronous: bool = False
    """Whether the server steps on a buffer of arrivals."""
    staleness: Array = 0.0
    """The server's steps since a client fetched the weights, as float32. 0 if it is synchronous.

    It is one update's in `receive` and `transform`, has an entry for each in `mix` and `combine`,
    and is the round's mean in `finish` and on the server. A client can't know it, and sees 0.
    """
    largest: Any = None
    """`largest(values, count)` tells which of a flat array are its `count` of largest magnitude.

    A tie goes to the first. It is many times faster than sorting.
    """
    while_loop: Any = None
    """`while_loop(goes_on, step, carry)` repeats `carry = step(carry)` while `goes_on(carry)`."""

    expected_answers: float | None = None
    """How many of a cohort are expected to answer. None if a deadline decides that."""
    averages: bool = False
    """Whether the aggregator is just the weighted mean."""
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """Each weight's shape, by its name."""
    client: Any = None
    """The `Client`, in every method that is called for one."""
    server: Any = None
    """The `Server`, while it aggregates and steps, and in `own_weights`."""
    in_slices: Any = None
    """`in_slices(step, carry, batch, size)` repeats `carry = step(carry, slice)` over a batch.

    A slice is a batch of `size` rows, which may be padded. So few rows take little memory.
    """
    loss: Any = None
    """The run's `Loss`, if it trains on another than the model's own."""
    other_weights: Any = None
    """In `init`, `other_weights(number)` gives the initial weights of another seed, in NumPy."""
    has_host_clients: bool = False
    """Whether the client update is a `HostClient`."""

    def in_mode(self, training: bool) -> "Context":
        """Return it for a model's pass. One that doesn't train has the model's own loss."""
        return self if training or self.loss is None else replace(self, loss=None)

    def select(self, weights: Mapping[str, Array], *kinds: Kind) -> Tensors:
        """Return those of `weights` that have one of `kinds`."""
        return {name: value for name, value in weights.items() if self.kinds[name] in kinds}
