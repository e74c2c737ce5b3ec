"""A registry of federated-learning algorithms, with a benchmark harness."""

from fedreg.api import algorithms, bench, get, task
from fedreg.errors import InputError, PartError
from fedreg.hookspecs import BackendEntry, Entry, hookimpl
from fedreg.protocol import Aggregator, ClientUpdate, ServerUpdate
from fedreg.version import __version__

__all__ = [
    "Aggregator",
    "BackendEntry",
    "ClientUpdate",
    "Entry",
    "InputError",
    "PartError",
    "ServerUpdate",
    "__version__",
    "algorithms",
    "bench",
    "get",
    "hookimpl",
    "task",
]
