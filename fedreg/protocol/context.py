"""What a part may know of the run. It is the first argument of most of a part's methods."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from fedreg.protocol.dataset import DataSpec
from fedreg.protocol.records import Array, Kind, Tensors, Tree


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

    def select(self, weights: Mapping[str, Array], *kinds: Kind) -> Tensors:
        """Return those of `weights` that have one of `kinds`."""
        return {name: value for name, value in weights.items() if self.kinds[name] in kinds}
