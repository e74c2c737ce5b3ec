"""An algorithm, and its three parts. Each part is pure functions over explicit state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from numpy.typing import NDArray

from fedreg import tree
from fedreg.protocol.context import Context
from fedreg.protocol.options import Part
from fedreg.protocol.records import (
    Aggregate,
    Array,
    ArraySpec,
    Broadcast,
    Channel,
    ClientOutput,
    Cohort,
    Combined,
    Noise,
    Phase,
    Privacy,
    ServerOutput,
    ServerPhase,
    Tensors,
    Tree,
)
from fedreg.protocol.task import SUPERVISED, TaskKind


class RunPart(Part):
    """The base of the parts that run in a round."""

    task_kinds: ClassVar[Sequence[TaskKind]] = (*SUPERVISED, "generation")
    """The kinds of task that it fits. A run on another is skipped."""
    checked_with: ClassVar[Mapping[str, Any]] = {}
    """The options that `fedreg check` runs it with: `{"vocab_size": 12}` for a model of text."""
    needs_server_data: ClassVar[Literal["inputs", "labels"] | None] = None
    """What it needs of `server_data`, for `ctx.server`. A run without that is skipped."""

    def notes(self, ctx: Context) -> Sequence[str]:
        """Return sentences for the reader of the table. A `Note` among them may be a warning."""
        return ()

    def obstacle(self, ctx: Context) -> str | None:
        """Return why it couldn't act in this run, if so. The run is then skipped."""
        return None

    def privacy(self) -> Privacy | None:
        """Return the noise that it adds for differential privacy, for fedreg to account."""
        return None


class ClientUpdate(RunPart):
    """A client's work in one round. It gives one step, and the engine owns the loop."""

    task_kinds: ClassVar[Sequence[TaskKind]] = SUPERVISED
    evaluates: ClassVar[bool] = False
    """Whether it is written as an evaluation, which scores the weights and sends no update."""
    needs_clients: ClassVar[bool] = False
    """For an evaluation: whether test rows without clients must first be given some."""
    scored_model: ClassVar[Literal["global", "personal"] | None] = None
    """For an evaluation: whose model scores every test row. None if its own steps decide that.

    A `personal` one runs on the training clients. Its state is the client's weights, which its
    phases may fine-tune, and fedreg then scores them on the client's test rows.
    """

    has_own_model: ClassVar[bool] = False
    """Whether each client is scored with its own model. Defining `own_weights` sets it."""
    has_global_model: ClassVar[bool] = True
    """False if the server's weights are only one of several models, and so mean nothing alone."""

    def __init_subclass__(cls) -> None:
        if "own_weights" in vars(cls) and "has_own_model" not in vars(cls):
            cls.has_own_model = True
        super().__init_subclass__()

    def row_wise(self) -> bool:
        """Return whether it can do without the rows of a model's tables that no batch looks up.

        It must then leave them unchanged, and keep, send or get nothing else of a table's shape.
        """
        return False

    def phases(self, ctx: Context) -> Sequence[Phase]:
        """Declare the steps to take, in order."""
        raise NotImplementedError

    def noise(self, ctx: Context, weights: Mapping[str, ArraySpec]) -> Mapping[str, Noise]:
        """Declare arrays to draw for each client and round: `ctx.noise` in `begin` and `end`."""
        return {}

    def channels(self, ctx: Context) -> Mapping[str, Channel]:
        """Declare, by name, how the `delta` and any extras travel. Any other is combined."""
        return {}

    def holds(self, ctx: Context, weights: Mapping[str, ArraySpec]) -> Tensors:
        """Return which entries `ctx.client` has of any weight that it has only in part.

        Each is an array of booleans that broadcasts to the weight. It may depend only on the
        client's options. The other entries arrive as 0, are sent as 0, and cost no bytes.
        """
        return {}

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        """Return the state of a client that has not yet trained. `weights` has the local ones."""
        return ()

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Tree:
        """Return the carry that the first step gets."""
        raise NotImplementedError

    def step(self, ctx: Context, broadcast: Broadcast, carry: Tree, batch: Tensors) -> Tree:
        """Return the next carry, with the same structure, shapes and types."""
        raise NotImplementedError

    def end(self, ctx: Context, broadcast: Broadcast, carry: Tree) -> ClientOutput:
        """Return what the client sends and keeps."""
        raise NotImplementedError

    def own_weights(self, ctx: Context, weights: Tensors, state: Tree) -> Tensors:
        """Return the weights that a client's own model has in place of the server's `weights`.

        By default they are its local weights, which are its `state`, or that state's entry `local`.
        """
        names = ctx.select(ctx.kinds, "local", "local-statistic").keys()
        if not names or not tree.leaves(state):
            return {}
        local = state.get("local", state) if isinstance(state, Mapping) else {}
        if not isinstance(local, Mapping) or not names <= local.keys():
            raise ValueError("its state is not the local weights, so it must define this method")
        return {name: local[name] for name in names}

    def cluster_of(self, state: Tree) -> int | None:
        """Return a number that all clients have whose `own_weights` are the same, if some are."""
        return None

    def weighs_equally(self) -> bool:
        """Return whether every client that trains sends the same weight. The report says so."""
        return False


class Aggregator(RunPart):
    """Combines the clients' updates. Subclass `StreamingAggregator` or `CohortAggregator`.

    An update is one flat dict: the delta under the weights' names, and `extras/NAME` for extras.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}
    """Other parts' options that it sets, unless the user or an algorithm that names it does."""
    weighted: ClassVar[bool | None] = None
    """Whether it heeds the clients' weights. A table that mixes both sorts says so."""

    def init(self, ctx: Context, update: Tensors) -> Tree:
        """Return the state before the first round. `update` is one of zeros."""
        return ()

    def noise(self, ctx: Context, update: Mapping[str, ArraySpec]) -> Mapping[str, Noise]:
        """Declare arrays to draw for each round: `ctx.noise` in `finish` or `combine`."""
        return {}

    def upload_bytes(self, ctx: Context, update: Mapping[str, ArraySpec]) -> int:
        """Return the size of what one client sends."""
        return sum(spec.nbytes for spec in update.values())


class StreamingAggregator(Aggregator):
    """An aggregator of a weighted sum, so that memory doesn't grow with the cohort."""

    runs_when_empty: ClassVar[bool] = False
    """Whether a round without a usable update is still finished and applied."""
    averages: ClassVar[bool | None] = True
    """Whether it is just the weighted mean, as some algorithms need it to be."""
    rests_on: ClassVar[Mapping[str, Sequence[str]]] = {"averages": ("transform", "finish")}

    def row_wise(self) -> bool:
        """Return whether `transform` may get a table's delta without its untouched, zero rows."""
        return type(self).transform is StreamingAggregator.transform

    def client_noise(self, ctx: Context, update: Mapping[str, ArraySpec]) -> Mapping[str, Noise]:
        """Declare arrays to draw for each client and round: `ctx.noise` in `transform`."""
        return {}

    def transform(
        self, ctx: Context, state: Tree, update: Tensors, weight: Array
    ) -> tuple[Tensors, Array]:
        """Return the tensors and the weight with which one update enters the sum."""
        return update, weight

    def finish(self, ctx: Context, state: Tree, total: Tensors, weight: Array) -> Combined:
        """Turn the sum of weight times tensors, and the sum of the weights, into one update."""
        return Combined({name: value / weight for name, value in total.items()}, state)


class CohortAggregator(Aggregator):
    """An aggregator that needs all the updates at once."""

    def obstacle(self, ctx: Context) -> str | None:
        if ctx.asynchronous and ctx.cohort_size == 1:
            return "The aggregator gets one update at a time, and can compare it with none."
        return None

    def combine(self, ctx: Context, state: Tree, cohort: Cohort) -> Combined:
        """Turn at least one usable update into one update."""
        raise NotImplementedError


class ServerUpdate(RunPart):
    """Turns the aggregate into new weights. Statistics are already averaged when it is called."""

    task_kinds: ClassVar[Sequence[TaskKind]] = SUPERVISED

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        """Return the state before the first round."""
        return ()

    def broadcast(self, ctx: Context, weights: Tensors, state: Tree) -> Broadcast:
        """Return what each client receives."""
        return Broadcast(weights)

    def address(self, ctx: Context, broadcast: Broadcast) -> Broadcast:
        """Return what `ctx.client` receives in place of that. Its weights keep their shapes."""
        return broadcast

    def download_bytes(self, ctx: Context, sizes: Mapping[str, NDArray[Any]]) -> Any:
        """Return, in NumPy, the bytes that each of some clients that start together downloads.

        `sizes` has each one's bytes of every weight that trains, and of the `extras`.
        """
        return sum(sizes.values())

    def rewrites(self, ctx: Context) -> Sequence[str]:
        """Return the frozen weights that it changes all the same. Checkpoints then hold them."""
        return ()

    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        """Take the server's step."""
        raise NotImplementedError

    def phases(self, ctx: Context) -> Sequence[ServerPhase]:
        """Declare steps to take after `apply`."""
        return ()

    def step(self, ctx: Context, weights: Tensors, state: Tree, batch: Tensors) -> ServerOutput:
        """Take one step of a phase."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """An algorithm: its parts by name, which are FedAvg's by default, and the options it sets."""

    name: str
    """What `-a` calls it."""
    description: str = ""
    """One sentence, for `fedreg list`."""
    client_update: str = "local-sgd"
    """What each client does."""
    aggregator: str = "mean"
    """How the updates are combined."""
    server_update: str = "server-sgd"
    """What the server does with the result."""
    evaluation: str | None = None
    """A client update that runs on the test clients for its metrics. None leaves it to the task."""
    task: str = "digits"
    """The task that it runs on if none is named."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Values of its parts' options, by keys such as `client_update.epochs`."""
    citation: str = ""
    """The paper to cite."""
    mirrors: str | None = None
    """An algorithm that this implements anew. It takes that one's settings and is set beside it."""
