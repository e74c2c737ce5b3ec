"""Parts that run on the host, as ordinary Python. They get and return whole weights, in NumPy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedreg.protocol.context import Context
from fedreg.protocol.options import option
from fedreg.protocol.parts import ClientUpdate, ServerUpdate
from fedreg.protocol.records import (
    Broadcast,
    ClientOutput,
    Mean,
    Phase,
    ServerOutput,
    Tensors,
    Tree,
)

EXAMPLES = "examples"
"""The metric in which fedreg counts the rows that a `HostClient` has read."""


class ClientRows(ABC):
    """A client's training rows. Each one that is read is counted, and is augmented afresh."""

    @abstractmethod
    def __len__(self) -> int:
        """Return how many there are."""

    @abstractmethod
    def take(self, places: ArrayLike) -> dict[str, NDArray[Any]]:
        """Return some rows as a batch, with `x` and `y`. It has no padding."""

    @abstractmethod
    def batches(self, size: int) -> Iterator[dict[str, NDArray[Any]]]:
        """Yield the batches of one more pass, as the run's `shuffle` and `drop_last` have them."""

    @abstractmethod
    def count(self, size: int) -> int:
        """Return how many batches one pass has."""


class Memo(NamedTuple):
    """What travels between a `HostServer` and one `HostClient`, beside the weights."""

    content: Any
    """Anything that can be pickled. No attack or compressor touches it."""
    size: int = 0
    """The bytes to count for it. A few settings or metrics count as 0."""


class HostOutput(NamedTuple):
    """What a `HostClient` returns."""

    weights: Tensors
    """All the weights that it got, after training. It may leave out the frozen ones."""
    weight: float
    """How much the update counts."""
    metrics: Mapping[str, Any] = {}
    """A number for some of its `metric_names`. An update with one that isn't finite is dropped."""
    state: Tree = ()
    """What the client keeps for its next round, in the shapes that `init` gave."""
    memo: Memo | tuple[()] = ()
    """Its answer to a memo of the server's."""


class HostClient(ClientUpdate):
    """A client's whole round as one call, for code that can't be traced. Write only `train`."""

    epochs: int | None = option(
        1, "Passes over a client's data in each round.", at_least=1, by_client=True
    )

    task_kinds = ("classification", "regression")
    metric_names: ClassVar[Sequence[str]] = ("loss",)
    """Those that `train` may return."""

    def train(
        self, ctx: Context, broadcast: Broadcast, state: Tree, rows: ClientRows
    ) -> HostOutput:
        """Train on at least one row. The global random numbers are seeded for this call.

        If the server has sent it a `Memo`, the memo's content is `broadcast.extras`.
        """
        raise NotImplementedError

    def rehearse(self, ctx: Context, train: Callable[..., HostOutput]) -> None:
        """Raise if it can't be trusted. `train(seed, round=1)` trains one client, as a trial."""
        pairs = zip(train(0).weights.values(), train(0).weights.values(), strict=True)
        differing = ((a, b) for a, b in pairs if not np.array_equal(a, b, equal_nan=True))
        is_near = [np.isclose(a, b, 1e-4, 0)[a != b] for a, b in differing]
        # A few of a GPU's sums never repeat, but they leave most weights nearly the same.
        if is_near and (ctx.device == "cpu" or np.concatenate(is_near).mean() < 0.5):
            raise ValueError(
                "it gives other weights when a client is trained again. So it keeps something "
                "between calls, such as a counter or an optimizer, or it draws from a generator "
                "other than the global ones of PyTorch, NumPy and random"
            )

    def obstacle(self, ctx: Context) -> str | None:
        if ctx.precision != "float32":
            return f"precision={ctx.precision} has no say in a client that runs on the host."
        return None

    def phases(self, ctx: Context) -> Sequence[Phase]:
        return [Phase("train", None, self.epochs or 1)]

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        return ctx.select(weights, "local", "local-statistic") or ()

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Tree:
        metrics = dict.fromkeys((*self.metric_names, EXAMPLES), Mean(0.0, 0.0))
        sent = ctx.select(broadcast.weights, "trainable", "statistic")
        return HostOutput(sent, 0.0, metrics, state)

    def end(self, ctx: Context, broadcast: Broadcast, carry: HostOutput) -> ClientOutput:
        delta = {name: new - broadcast.weights[name] for name, new in carry.weights.items()}
        return ClientOutput(delta, carry.weight, carry.metrics, state=carry.state)


class Reply(NamedTuple):
    """One client's usable update, as a `HostServer` gets it."""

    client: int
    """Its index in the population."""
    weights: dict[str, NDArray[Any]]
    """The server's weights plus its delta, after any compression or attack."""
    weight: float
    """How much it counts."""
    metrics: dict[str, float]
    """The means of its training metrics."""
    memo: Any = None
    """The content of its `Memo`, if it has answered one."""


class HostServer(ServerUpdate):
    """The aggregator and the server's step as one call, for code that can't be traced.

    Its state is a flat dict of NumPy arrays, whose names and shapes may change between rounds.
    """

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        return {}

    def instruct(
        self, ctx: Context, weights: Tensors, state: Tensors, clients: Sequence[int]
    ) -> tuple[Tensors, Mapping[int, Memo]]:
        """Return the state, and a memo for any of a cohort, before they train.

        Some of the `clients` may never answer. Only a `HostClient` can get a memo.
        """
        return state, {}

    def aggregate(
        self, ctx: Context, weights: Tensors, state: Tensors, replies: Sequence[Reply]
    ) -> ServerOutput:
        """Return the new weights, from at least one reply. The global random numbers are seeded.

        The weights are all but the frozen ones.
        """
        raise NotImplementedError

    def obstacle(self, ctx: Context) -> str | None:
        if not ctx.averages:
            return "The server combines the updates itself, so it takes no other aggregator."
        if ctx.asynchronous:
            return "The server waits for a whole cohort, so it takes no buffer."
        return None
