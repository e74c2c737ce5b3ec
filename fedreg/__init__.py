"""A registry of federated-learning algorithms, with a benchmark harness."""

# Each name is imported when it is first used, so that the command starts, and can stop, at once.
TYPE_CHECKING = False  # Type checkers take this for typing's, which is slow to import.
if TYPE_CHECKING:
    from fedreg.api import Algorithm, Results, algorithms, bench, get, load, register, task
    from fedreg.errors import InputError, PartError
    from fedreg.hookspecs import BackendEntry, Entry, hookimpl
    from fedreg.prediction.trained_model import TrainedModel
    from fedreg.protocol import Aggregator, ClientUpdate, ServerUpdate
    from fedreg.simulation.process import Process
    from fedreg.simulation.state import State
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
    "TrainedModel",
    "__version__",
    "algorithms",
    "bench",
    "get",
    "hookimpl",
    "load",
    "register",
    "task",
]
_HOMES = {
    "api": ("Algorithm", "Results", "algorithms", "bench", "get", "load", "register", "task"),
    "errors": ("InputError", "PartError"),
    "hookspecs": ("BackendEntry", "Entry", "hookimpl"),
    "prediction.trained_model": ("TrainedModel",),
    "protocol": ("Aggregator", "ClientUpdate", "ServerUpdate"),
    "simulation.process": ("Process",),
    "simulation.state": ("State",),
    "version": ("__version__",),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__} - {"TYPE_CHECKING"})


if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> object:
        import importlib.util

        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
                return globals()[name]
        is_public = name.isidentifier() and not name.startswith("_")
        if is_public and importlib.util.find_spec(f"{__name__}.{name}"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
