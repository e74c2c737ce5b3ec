"""A Flower client as a client update."""

import functools
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import flwr.app
import numpy as np
from flwr.app import ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.client import Client, NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import Code, FitIns
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import (
    Broadcast,
    ClientRows,
    Context,
    HostClient,
    HostOutput,
    Tensors,
    Tree,
    option,
)
from fedreg_flower import internals
from fedreg_flower.content import CONFIG, EXAMPLES, METRICS, Content
from fedreg_flower.factories import Made, part_of
from fedreg_flower.keeping import Keeper

__tracebackhide__ = True


class Rows:
    """A client's training rows. `len` gives their number."""

    def __init__(self, ctx: Context, rows: ClientRows) -> None:
        self._ctx, self._rows, self.is_read = ctx, rows, False

    def __len__(self) -> int:
        return len(self._rows)

    def arrays(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return all the inputs, and all the labels. That counts as one pass."""
        return self._pair(self._rows.take(np.arange(len(self))))

    def batches(self, size: int) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """Yield the inputs and labels of one more pass, in the batches of fedreg's clients."""
        return map(self._pair, self._rows.batches(size))

    def loader(self, size: int) -> Any:
        """Return those batches as a PyTorch `DataLoader`, in the form that the model takes."""
        from fedreg_torch.loader import loader_of

        self.is_read = True
        return loader_of(self._ctx, self._rows, size)

    def _pair(self, batch: Tensors) -> tuple[NDArray[Any], NDArray[Any]]:
        data, y, self.is_read = self._ctx.data, batch["y"], True
        return batch["x"], y if data.classes else (y - data.label_mean) / data.label_scale


class FlowerClient(Made, HostClient):
    """A Flower client, which is made anew for each round with the client's rows."""

    state_bytes: int = option(0, "The most that it may keep in context.state.", at_least=0)

    def obstacle(self, ctx: Context) -> str | None:
        name = type(self).__name__
        if self.epochs != 1 and "epochs" not in (*self.arguments, *self.keys):
            return f"The client of {name} has no argument epochs, so that option has no say."
        if local := ctx.select(ctx.kinds, "local", "local-statistic"):
            return f"The client of {name} gets and returns all weights, but {min(local)} is local."
        if tied := ctx.model.weight_aliases():
            return (
                f"A Flower client takes each weight by itself, but {min(tied)} is tied to another."
            )
        return super().obstacle(ctx)

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        return np.zeros(-(-self.state_bytes // 4), np.int32) if self.state_bytes else ()

    def train(
        self, ctx: Context, broadcast: Broadcast, state: Tree, rows: ClientRows
    ) -> HostOutput:
        if broadcast.extras:
            order, config, weight_key = broadcast.extras
        else:
            config, weight_key = self.configured(), EXAMPLES
            order = Content({}, {}, {CONFIG: ConfigRecord({**config, "server-round": ctx.round})})
        index, own = int(ctx.client.index), Rows(ctx, rows)
        node = {"partition-id": index, "num-partitions": ctx.population}
        kept = _keeper().loads(state.tobytes()) if np.any(state) else RecordDict()
        with internals.without_runtime():
            context = flwr.app.Context(1, index, node, kept, config)
            client = self.made(own, context=context)
            answer = _trained(
                client, context, order._replace(weights=broadcast.weights | order.weights)
            )
        if not own.is_read:
            raise ValueError("it reads none of the rows that it is given")
        for name, old in ctx.select(broadcast.weights, "frozen").items():
            if not np.array_equal(answer.weights[name], old):
                raise ValueError(f"it changes {name}, which is frozen")
        if weight_key not in (figures := answer.settings()):
            raise ValueError(f"its reply has no {weight_key!r} to weigh it by")
        loss = figures.get("train_loss", figures.get("loss"))
        metrics = {"loss": loss} if isinstance(loss, numbers.Real) else {}
        memo, state = answer._replace(weights={}).as_memo(), self._stored(context.state, state)
        return HostOutput(answer.weights, figures[weight_key], metrics, state, memo)

    def _stored(self, records: Any, like: Tree) -> Tree:
        content = _keeper().dumps(records) if records else b""
        if len(content) > self.state_bytes:
            raise ValueError(
                f"it keeps {len(content):,} bytes in context.state. Set state_bytes to the most "
                "that it will ever keep"
            )
        return (
            np.frombuffer(content.ljust(like.nbytes, b"\0"), np.int32) if self.state_bytes else ()
        )


@functools.cache
def _keeper() -> Keeper:
    return Keeper()


def _trained(client: Any, context: Any, order: Content) -> Content:
    """Return a client's answer, whichever of Flower's interfaces it has."""
    app, names = client, list(order.weights)
    if isinstance(client, NumPyClient | Client):
        app = ClientApp(lambda context: client.to_client())
    elif not isinstance(client, ClientApp):
        raise TypeError(f"expected a NumPyClient or a ClientApp, found {type(client).__name__}")
    is_older, records = internals.has_client_fn(app), order.as_records()
    if is_older:
        records = internals.fitins_to_recorddict(
            FitIns(order.as_parameters(), order.settings()), True
        )
    try:
        reply = app(Message(records, context.node_id, MessageType.TRAIN), context)
    except RuntimeError as error:
        if "loading state_dict" not in str(error):
            raise
        raise ValueError(f"the run's model isn't its network. Set model to that. {error}") from None
    if reply.has_error():
        raise ValueError(reply.error.reason)
    if not is_older:
        return Content.of_records(reply.content, names)
    result = internals.recorddict_to_fitres(reply.content, True)
    if result.status.code != Code.OK:
        raise ValueError(result.status.message)
    figures = {k: v for k, v in result.metrics.items() if type(v) in (int, float)}
    others = ConfigRecord({k: v for k, v in result.metrics.items() if k not in figures})
    records = {METRICS: MetricRecord({**figures, EXAMPLES: result.num_examples}), CONFIG: others}
    return Content.of_parameters(result.parameters, names, **records)._replace(key=order.key)


def client_of(name: str, factory: Callable[..., Any], config: Mapping[str, Any]) -> Any:
    """Return the part for a function that makes a client."""
    if isinstance(factory, ClientApp) or not callable(factory):
        raise InputError(
            f"Give {name} a function that takes a client's rows, and returns its client."
        )
    return part_of(FlowerClient, name, factory, config, 1, epochs=1)
