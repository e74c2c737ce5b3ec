"""All that is needed of Flower beyond its public names. This is why its version is bounded."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from flwr.compat.common.recorddict_compat import fitins_to_recorddict, recorddict_to_fitres
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["fitins_to_recorddict", "has_client_fn", "recorddict_to_fitres", "without_runtime"]


def has_client_fn(app: Any) -> bool:
    """Return whether a `ClientApp` speaks the older interface."""
    return app._call is not None


@contextlib.contextmanager
def without_runtime() -> Iterator[None]:
    """Let messages be made outside Flower's own processes, and leave out its log of each round."""
    for name in ("run_id", "node_id", "task_id"):
        try:
            getattr(TaskIdentity, name)
        except RuntimeError:
            setattr(TaskIdentity, name, 1)
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
