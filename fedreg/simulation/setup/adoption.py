"""Having a back end adopt what a user has written in a framework's own terms."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from fedreg.config.core_options import RunOptions
from fedreg.config.run_config import RunConfig
from fedreg.data.federated import FederatedData
from fedreg.engine.backend import Backend
from fedreg.engine.blame import Blame
from fedreg.errors import BelongsElsewhere, NotOnBackend
from fedreg.protocol import DataSpec, Model, Tree
from fedreg.registry.model_function import ModelFunction
from fedreg.registry.training_functions import LoopFunction, LossFunction
from fedreg.simulation.setup.sharing import SharedPrograms
from fedreg.streams import globally_seeded

FUNCTIONS = {"model": ModelFunction, "loss": LossFunction, "client_update": LoopFunction}
"""By role, the class of a part that must be adopted."""


class Adoption(NamedTuple):
    """A run's model, any other parts that are adopted, and where they are from."""

    parts: Mapping[str, Any]
    facts: Mapping[str, Any]
    """For the record. For a `Guest`, they are its `home`, and whether it is `faster_at_home`."""
    saved_s: float = 0.0
    """The seconds that an earlier run has spent on it."""


def functions_of(config: RunConfig) -> dict[str, str]:
    """Return, by role, the names of a run's parts that must be adopted."""
    parts = {role: config.parts[role] for role in FUNCTIONS if role in config.parts}
    return {k: part.name for k, part in parts.items() if issubclass(part.declaration, FUNCTIONS[k])}


def adoption(
    config: RunConfig,
    backend: Backend,
    data: FederatedData,
    seed: int,
    blame: Blame,
    shared: SharedPrograms | None = None,
) -> Adoption:
    """Make a run's model, loss and loop. `shared` keeps a network, which takes long to examine."""
    roles, parts = functions_of(config), {}
    if "client_update" in roles:  # It is the quickest to refuse.
        loop = config.parts["client_update"].make()
        parts["client_update"] = _adopted(config, "client_update", lambda: backend.adopt_loop(loop))
    found = adopted_model(config, backend, data.spec, seed, blame, shared)
    parts |= found.parts
    if "loss" in roles:

        def adopt() -> Any:
            with blame("loss", "being made"), globally_seeded(0):
                function = config.parts["loss"].declaration.function()
                adopter, labels = for_setting_up(backend, config.run), data.train.columns["y"]
                return adopter.adopt_loss(function, parts["model"], data.spec, labels)

        parts["loss"] = loss = _adopted(config, "loss", adopt)
        if home := getattr(loss, "home", None):
            is_faster = found.facts.get("faster_at_home") or (found.facts and loss.mixes_rows())
            found = found._replace(facts={"home": home, "faster_at_home": bool(is_faster)})
    return found._replace(parts=parts)


def adopted_model(
    config: RunConfig,
    backend: Backend,
    data: DataSpec,
    seed: int,
    blame: Blame,
    shared: SharedPrograms | None = None,
) -> Adoption:
    """Make only the model."""
    with blame("model", "its constructor"):
        model: Model = config.parts["model"].make()
    if not isinstance(model, ModelFunction):
        return Adoption({"model": model}, {})

    def adopt() -> Adoption:
        adopter = for_setting_up(backend, config.run)
        with blame("model", "being made"):
            made = model.make(backend, config.backend, data, seed)
            found = made.adopted(blame.labels["model"], adopter, config.backend, data)
        if not made.guest:
            return Adoption({"model": found}, {})
        is_faster = backend.is_faster_at_home(found)
        return Adoption({"model": found}, {"home": made.guest.home, "faster_at_home": is_faster})

    if not (shared and backend.shares_programs):
        return adopt()
    builds = shared.under((type(model), seed, repr(data)))
    return builds.once("model", (), adopt)._replace(saved_s=builds.saved_s)


def _adopted(config: RunConfig, role: str, adopt: Callable[[], Any]) -> Any:
    label, name = f"{role}={config.parts[role].name}", config.backend
    try:
        part = adopt()
    except BelongsElsewhere as error:
        reason = f"{label} runs on {error.home}, and not on {name}, since {error}."
        raise BelongsElsewhere(reason, error.home) from error
    if part is None:
        raise NotOnBackend(f"{label} is PyTorch's, which {name} can't run. Use -b torch.")
    return part


def for_setting_up(backend: Backend, options: RunOptions) -> Any:
    """Return the back end with which to make a run's model and program."""
    return _Unwatched(backend) if options.execution == "eager" else backend


class _Unwatched:
    """While it calls a part on made-up values, `print` and `breakpoint` do nothing."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def adopt(self, *arguments: Any) -> Any:
        with _silenced():
            return self._backend.adopt(*arguments)

    def adopt_loss(self, *arguments: Any) -> Any:
        with _silenced():
            return self._backend.adopt_loss(*arguments)

    def shapes(self, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        """This runs it on zeros, since a part that is being debugged may not bear tracing."""
        with _silenced():
            return Backend.shapes(self._backend, function, *arguments)


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    hook, sys.breakpointhook = sys.breakpointhook, lambda *_, **__: None
    try:
        with contextlib.redirect_stdout(None):
            yield
    finally:
        sys.breakpointhook = hook
