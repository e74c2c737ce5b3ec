"""An exported run on Flower's runtime, which carries its messages."""

import contextlib
import functools
import logging
import traceback
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from flwr.app import Array, ArrayRecord, Error, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import log
from flwr.serverapp import ServerApp

from fedreg import InputError, deployment
from fedreg.protocol import Tensors

KEY, NODE_FOLDER = "fedreg", "fedreg-node"
NODE_KEYS = "partition-id", "num-partitions", "data", "out"
_say = functools.partial(log, logging.INFO, "%s")


def apps(folder: Path) -> tuple[Any, Any]:
    """Return the `ServerApp` and the `ClientApp` of an app's folder."""
    server, client = ServerApp(), ClientApp()
    server.main()(functools.partial(_serve, folder))
    client.train()(functools.partial(_answer, folder))
    return server, client


def _serve(folder: Path, grid: Any, context: Any) -> None:
    given = context.run_config
    numbers = int(given["rounds"]), int(given["clients"]), float(given["timeout"])
    deployment.serve(folder, _Link(grid), Path(given["out"]).expanduser(), *numbers, _say)


def _answer(folder: Path, message: Any, context: Any) -> Any:
    given = context.node_config
    try:
        if not (isinstance(given.get("partition-id"), int) and "data" in given):
            raise InputError("Start the node with --node-config 'partition-id=0 data=\"FILE\"'.")
        data, out = (Path(p).expanduser() for p in (given["data"], given.get("out", NODE_FOLDER)))
        reading = {key: value for key, value in given.items() if key not in NODE_KEYS}
        reply = deployment.answer(
            folder, _arrays(message), given["partition-id"], data, out, _say, **reading
        )
    except Exception as error:  # Flower would send its text to the server, and that may quote rows.
        log(logging.ERROR, "%s", error if isinstance(error, InputError) else traceback.format_exc())
        return Message(Error(0, "The node's own log has the cause."), reply_to=message)
    return Message(_content(reply), reply_to=message)


class _Link:
    def __init__(self, grid: Any) -> None:
        self._grid = grid

    def nodes(self) -> Collection[int]:
        return list(self._grid.get_node_ids())

    def ask(self, messages: Mapping[int, Tensors], timeout: float) -> dict[int, Tensors]:
        sent = [
            Message(_content(v), k, MessageType.TRAIN, ttl=timeout) for k, v in messages.items()
        ]
        asked, replies = set(messages), dict[int, Tensors]()
        for reply in self._grid.send_and_receive(sent, timeout=timeout):
            if (node := reply.metadata.src_node_id) in asked and not reply.has_error():
                replies[node] = {}  # If it can't be read, it is dropped for its shape.
                with contextlib.suppress(Exception):
                    replies[node] = _arrays(reply)
            elif node in asked:
                _say(f"The node {node} failed. Its own log has the cause.")
        return replies


def _content(arrays: Tensors) -> Any:
    return RecordDict({KEY: ArrayRecord({name: Array(each) for name, each in arrays.items()})})


def _arrays(message: Any) -> Tensors:
    """Flower reads an array without unpickling anything."""
    return {name: each.numpy() for name, each in message.content[KEY].items()}
