"""Driving a strategy of either of Flower's interfaces, which is shown only fedreg's cohort."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

from flwr.app import ConfigRecord, Error, Message, MessageType, RecordDict
from flwr.common import Code, FitRes, Status
from flwr.server import SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import Strategy as OlderStrategy
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedreg.protocol import Tensors
from fedreg_flower.content import ARRAYS, CONFIG, EXAMPLES, Content

PATIENCE_S, POLLS = 5, 5
"""A strategy is waiting for more nodes if it asks who is there so often, and for so long."""
ABSENT = "The client sent no usable update."


class Refused(Exception):
    """A strategy asks for what fedreg can't give. The text goes on from the strategy's name."""


def _asks(*_: Any, **__: Any) -> NoReturn:
    raise Refused("talks to its clients outside a round's training, but they only train")


class Present:
    """A `flwr.serverapp.strategy.Strategy`."""

    least = "min_train_nodes", "min_available_nodes"
    share = "fraction_train"

    def __init__(self, strategy: Any, config: Mapping[str, Any], weights: Tensors) -> None:
        self.strategy, self.config = strategy, ConfigRecord(dict(config))

    def configure(self, round: int, weights: Tensors, clients: Sequence[int]) -> dict[int, Content]:
        """Return what it sends to each client."""
        arrays = Content(weights, {}, {}).as_records()[ARRAYS]
        messages = list(self.strategy.configure_train(round, arrays, self.config, _Grid(clients)))
        if kinds := {each.metadata.message_type for each in messages} - {MessageType.TRAIN}:
            raise Refused(f"sends a message of the type {min(kinds)}, but clients only train")
        sent = [(each.metadata.dst_node_id, each.content) for each in messages]
        return self._each_once(sent, clients, lambda c: Content.of_records(c, list(weights)))

    def aggregate(
        self, round: int, names: Sequence[str], replies: Mapping[int, Content | None]
    ) -> tuple[Content | None, Mapping[str, Any]]:
        """Return any new weights, and the metrics. A client without a reply is a failure."""
        messages = [
            Message(
                Error(0, ABSENT) if content is None else content.as_records(),
                reply_to=Message(RecordDict(), client, MessageType.TRAIN),
            )
            for client, content in replies.items()
        ]
        arrays, metrics = self.strategy.aggregate_train(round, messages)
        return arrays and Content.of_records({ARRAYS: arrays}, names), metrics or {}

    @property
    def layers(self) -> list[Any]:
        """The strategy, and any that it wraps."""
        layers = [self.strategy]
        while isinstance(inner := getattr(layers[-1], "strategy", None), Strategy | OlderStrategy):
            layers.append(inner)
        return layers

    @property
    def weight_key(self) -> str:
        """The metric by which it weighs a reply."""
        return str(getattr(self.layers[-1], "weighted_by_key", EXAMPLES))

    def require_fit(self, cohort: int) -> None:
        """Refuse a strategy whose settings show that it would wait for a larger cohort."""
        for layer in self.layers:
            for name in (name for name in self.least if getattr(layer, name, 0) > cohort):
                raise Refused(
                    f"would wait for {name}={getattr(layer, name)}, but it is shown only a round's "
                    f"{cohort} client(s). Lower that, or raise clients_per_round"
                )

    def require_no_more(self, weights: Tensors, clients: Sequence[int]) -> None:
        """Refuse a strategy whose own code might steer the training from where it is never run."""
        if any(_is_users(layer, "start") for layer in self.layers):
            raise Refused("has its own start, but fedreg runs the rounds")
        listens = any(_is_users(layer, "aggregate_evaluate") for layer in self.layers)
        if listens and list(self._evaluations(Content(weights, {}, {}), clients)):
            raise Refused(
                "has its own aggregate_evaluate, but fedreg scores the model, and no client "
                "evaluates. If training doesn't depend on that, give it fraction_evaluate=0.0"
            )

    def _evaluations(self, sent: Content, clients: Sequence[int]) -> Any:
        arrays = sent.as_records()[ARRAYS]
        return self.strategy.configure_evaluate(1, arrays, ConfigRecord(), _Grid(clients))

    def _each_once(
        self, sent: Sequence[tuple[int, Any]], clients: Sequence[int], read: Any
    ) -> dict[int, Content]:
        if sorted(client for client, _ in sent) != list(clients):
            raise Refused(
                f"addresses {len(sent)} of a round's {len(clients)} clients, but fedreg draws the "
                f"cohort, and all of it trains. Set {self.share}=1.0, and use clients_per_round"
            )
        contents = {key: read(each) for key, each in {id(c): c for _, c in sent}.items()}
        return {client: contents[id(each)] for client, each in sent}


class Older(Present):
    """A `flwr.server.strategy.Strategy`."""

    least = "min_fit_clients", "min_available_clients"
    share = "fraction_fit"

    def __init__(self, strategy: Any, config: Mapping[str, Any], weights: Tensors) -> None:
        super().__init__(strategy, config, weights)
        own = strategy.initialize_parameters(_Manager([]))
        if own and own.tensors != Content(weights, {}, {}).as_parameters().tensors:
            raise Refused(
                "starts from weights of its own, but the run's seed draws those. Give its function "
                "the argument initial_parameters, and pass that on"
            )

    def configure(self, round: int, weights: Tensors, clients: Sequence[int]) -> dict[int, Content]:
        def read(order: Any) -> Content:
            config = {CONFIG: ConfigRecord({**self.config, **order.config})}
            return Content.of_parameters(order.parameters, list(weights), **config)

        parameters = Content(weights, {}, {}).as_parameters()
        if _is_users(self.strategy, "evaluate"):  # It may steer the training by what it finds.
            self.strategy.evaluate(round - 1, parameters)
        sent = self.strategy.configure_fit(round, parameters, _Manager(clients))
        return self._each_once([(proxy.node_id, order) for proxy, order in sent], clients, read)

    def aggregate(
        self, round: int, names: Sequence[str], replies: Mapping[int, Content | None]
    ) -> tuple[Content | None, Mapping[str, Any]]:
        results, failures = [], []
        for client, content in replies.items():
            if content is None:
                failures.append(RuntimeError(ABSENT))
                continue
            metrics, status = content.settings(), Status(Code.OK, "")
            result = FitRes(status, content.as_parameters(), metrics.pop(EXAMPLES), metrics)
            results.append((Proxy(client), result))
        parameters, metrics = self.strategy.aggregate_fit(round, results, failures)
        return parameters and Content.of_parameters(parameters, names), metrics

    def _evaluations(self, sent: Content, clients: Sequence[int]) -> Any:
        return self.strategy.configure_evaluate(1, sent.as_parameters(), _Manager(clients))


def driver_of(strategy: Any, config: Mapping[str, Any], weights: Tensors) -> Present:
    """Return what drives a strategy, for a run that starts from these weights."""
    if not isinstance(strategy, Strategy | OlderStrategy):
        raise TypeError(f"expected a Strategy of Flower's, found {type(strategy).__name__}")
    return (Present if isinstance(strategy, Strategy) else Older)(strategy, config, weights)


def _is_users(strategy: Any, method: str) -> bool:
    return not getattr(getattr(strategy, method, None), "__module__", "flwr.").startswith("flwr.")


class _Polls:
    def __init__(self, clients: Sequence[int]) -> None:
        self._clients, self._count, self._first = clients, 0, time.monotonic()

    def __call__(self) -> list[int]:
        self._count += 1
        if self._count > POLLS and time.monotonic() > self._first + PATIENCE_S:
            raise Refused(f"waits for more than a round's {len(self._clients)} client(s)")
        return list(self._clients)


class _Grid(Grid):  # type: ignore[misc]
    set_run = push_messages = pull_messages = send_and_receive = _asks
    run = property(_asks)

    def __init__(self, clients: Sequence[int]) -> None:
        self._polls = _Polls(clients)

    def get_node_ids(self) -> Iterable[int]:
        return self._polls()

    def create_message(
        self, content: Any, message_type: str, dst_node_id: int, group_id: str, ttl: Any = None
    ) -> Any:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)


class Proxy(ClientProxy):  # type: ignore[misc]
    """A client, as the older interface names one."""

    get_properties = get_parameters = fit = evaluate = reconnect = _asks

    def __init__(self, client: int) -> None:
        super().__init__(str(client))
        self.node_id = client


class _Manager(SimpleClientManager):  # type: ignore[misc]
    def __init__(self, clients: Sequence[int]) -> None:
        super().__init__()
        self.clients, self._polls = {str(each): Proxy(each) for each in clients}, _Polls(clients)

    def num_available(self) -> int:
        return len(self._polls())

    def wait_for(self, num_clients: int, timeout: int = 0) -> bool:
        if num_clients > len(self.clients):
            raise Refused(f"waits for {num_clients} clients, but is shown {len(self.clients)}")
        return True
