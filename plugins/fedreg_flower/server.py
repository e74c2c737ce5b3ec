"""A Flower strategy as a server update."""

import contextlib
import functools
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.app import MetricRecord

from fedreg import InputError
from fedreg.engine import NotOnBackend
from fedreg.protocol import Context, HostServer, Memo, Reply, ServerOutput, Tensors, Tree
from fedreg_flower import internals
from fedreg_flower.content import METRICS, Content
from fedreg_flower.factories import Made, part_of
from fedreg_flower.interfaces import Present, Proxy, Refused, driver_of
from fedreg_flower.keeping import Keeper

__tracebackhide__ = True
ROUND = "server-round"


@dataclass
class Live:
    """A run's strategy. It is made again only for a state other than that which it last gave."""

    first: Tensors
    driver: Any = None
    keeper: Any = None
    saved: bytes | None = None


class FlowerServer(Made, HostServer):
    """A Flower strategy, which is shown each round's cohort."""

    @functools.cached_property
    def _live(self) -> Live:
        return Live({})

    def notes(self, ctx: Context) -> list[str]:
        return [
            "As in Flower, its strategy takes batch norm's statistics for weights. One that does "
            "more than average them, such as FedAdam, can spoil them."
        ] * bool(ctx.select(ctx.kinds, "statistic"))

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        self._live.first = weights
        with self._resumed({}) as driver:  # A trial, so that a misfit is skipped before it trains.
            self._orders(ctx, driver, 1, weights, range(ctx.cohort_size))
            driver.require_no_more(weights, range(ctx.cohort_size))
        return {}

    def instruct(
        self, ctx: Context, weights: Tensors, state: Tensors, clients: Sequence[int]
    ) -> tuple[Tensors, Mapping[int, Memo]]:
        with self._resumed(state) as driver:
            orders = self._orders(ctx, driver, ctx.round, weights, clients)
            beside = self.configured(), driver.weight_key
            memos = {k: v.as_memo(*beside) for k, v in orders.items() if ctx.has_host_clients}
            key = np.frombuffer(orders[clients[0]].key.encode(), np.uint8)
            return {"kept": self._saved(), "cohort": np.array(clients), "key": key}, memos

    def aggregate(
        self, ctx: Context, weights: Tensors, state: Tensors, replies: Sequence[Reply]
    ) -> ServerOutput:
        with self._resumed(state) as driver:
            key, cohort = state["key"].tobytes().decode(), state["cohort"].tolist()
            answers = {each.client: _answer(each, key, driver.weight_key) for each in replies}
            everyone = {client: answers.get(client) for client in cohort}
            new, metrics = driver.aggregate(ctx.round, list(weights), everyone)
            if not new and len(answers) == len(cohort):
                raise Refused(f"makes no weights of {len(answers)} replies, so it may need more")
            if new and new.more:
                raise Refused(f"keeps {len(new.more)} array(s) beside the model's in its weights")
            measured = {k: v for k, v in metrics.items() if isinstance(v, numbers.Real)}
            return ServerOutput(new.weights if new else weights, {"kept": self._saved()}, measured)

    def _orders(
        self, ctx: Context, driver: Present, round: int, weights: Tensors, clients: Sequence[int]
    ) -> dict[int, Content]:
        """Return what it sends. Weights that are the server's own are left out."""
        driver.require_fit(len(clients))
        orders = driver.configure(round, weights, clients)
        brief = {id(each): each for each in orders.values()}
        for key, order in brief.items():
            if all(np.array_equal(order.weights[name], each) for name, each in weights.items()):
                brief[key] = order = order._replace(weights={})
            unheeded = [
                *order.settings().keys() - {ROUND},
                *["other weights"] * bool(order.weights),
            ]
            unheeded += ["further arrays"] * bool(order.as_memo().size)
            if unheeded and not ctx.has_host_clients:
                raise Refused(
                    f"sends {', '.join(sorted(unheeded))}, which fedreg's own clients would pass "
                    "over. Register it with a Flower client that heeds that"
                )
        return {client: brief[id(order)] for client, order in orders.items()}

    @contextlib.contextmanager
    def _resumed(self, state: Tensors) -> Iterator[Present]:
        live, saved = self._live, state["kept"].tobytes() if state else b""
        name = type(self).__name__
        try:
            with internals.without_runtime():
                if saved != live.saved:
                    first = Content(live.first, {}, {}).as_parameters()
                    strategy = self.made(initial_parameters=first)
                    live.driver = driver_of(strategy, self.configured(), live.first)
                    live.keeper = Keeper(*live.driver.layers, Proxy(0))
                    if saved:
                        live.driver.config, *kept = live.keeper.loads(saved)
                        for layer, attributes in zip(live.driver.layers, kept, strict=True):
                            layer.__dict__ = attributes
                live.saved = None
                yield live.driver
        except Refused as refusal:
            raise NotOnBackend(f"The strategy of {name} {refusal}.") from None

    def _saved(self) -> Any:
        live = self._live
        live.saved = live.keeper.dumps([live.driver.config, *map(vars, live.driver.layers)])
        return np.frombuffer(live.saved, np.uint8)


def _answer(reply: Reply, key: str, weight_key: str) -> Content:
    """Return a reply as Flower has it, with the weights that arrived, and what they count for."""
    weight = int(reply.weight) if reply.weight.is_integer() else reply.weight
    if reply.memo is None:
        metrics = {f"train_{name}": value for name, value in reply.metrics.items()}
        records = {METRICS: MetricRecord({**metrics, weight_key: weight})}
        return Content(reply.weights, {}, records, key)
    (sent,) = reply.memo
    for record in (each for each in sent.records.values() if weight_key in each):
        record[weight_key] = weight
    answer: Content = sent._replace(weights=reply.weights)
    return answer


def server_of(name: str, factory: Callable[..., Any], config: Mapping[str, Any]) -> Any:
    """Return the part for a function that makes a strategy."""
    if not callable(factory):
        raise InputError(
            f"Each run needs a new strategy, so give {name} a function that makes one, such as "
            f"lambda: {type(factory).__name__}(...)."
        )
    return part_of(FlowerServer, name, factory, config, 0)
