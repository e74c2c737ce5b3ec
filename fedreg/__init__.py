"""A registry of federated-learning algorithms, with a benchmark harness."""

from fedreg.api import Algorithm, Results, algorithms, bench, get, register, task
from fedreg.errors import InputError, PartError
from fedreg.hookspecs import BackendEntry, Entry, hookimpl
from fedreg.protocol import Aggregator, ClientUpdate, ServerUpdate
from fedreg.simulation.process import Process
from fedreg.simulation.rounds import State
from fedreg.version import __version__

__all__ = [
    "Aggregator",
    "Algorithm",
    "BackendEntry",
    "ClientUpdate",
    "Entry",
    "InputError",
    "PartError",
    "Process",
    "Results",
    "ServerUpdate",
    "State",
    "__version__",
    "algorithms",
    "bench",
    "get",
    "hookimpl",
    "register",
    "task",
]
