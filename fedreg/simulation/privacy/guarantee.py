"""Whether a private run has a guarantee, and where its secret draws come from."""

import hmac
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from fedreg.config.run_config import RunConfig
from fedreg.config.settings import OptionId
from fedreg.data import cache
from fedreg.engine.blame import blame
from fedreg.errors import InputError, NotOnBackend
from fedreg.protocol import CohortAttack, Task
from fedreg.protocol.roles import ROLES
from fedreg.simulation.loaded_task import LoadedTask
from fedreg.simulation.privacy.accounting import Accountant, OverBudget, least_noise
from fedreg.simulation.setup.build import cohort_size
from fedreg.streams import SEED_BITS


def accounted(
    config: RunConfig, population: int, pooled: Sequence[str] = (), is_tuned: bool = False
) -> tuple[RunConfig, Accountant | None]:
    """Return a run with the noise that its `target_epsilon` takes, and any accountant of its.

    `pooled` is what it has computed from all clients' rows, and `is_tuned` whether those have
    chosen its settings.
    """
    aggregator = config.parts["aggregator"]
    with blame(config.labels["aggregator"], "privacy"):
        privacy = aggregator.declared().privacy()
    if privacy is None:
        return config, None
    drawn, void = config.parts["sampling"].declaration.accounted_as, _why_void(config)
    if pooled and not void:
        void = f"all clients' rows went into {'; '.join(pooled)}"
    is_everyone = drawn == "unamplified" or config.run.mode != "federated"
    size = population if is_everyone else cohort_size(config.run, population)
    if void and (privacy.max_epsilon or privacy.target_epsilon):
        raise OverBudget(f"No privacy budget can be kept, since {void}.")
    if void:
        privacy = replace(privacy, accountant="rdp")
    void, is_personal = void or _leak(config, is_tuned), config.scored_model == "personal"
    accountant = Accountant(privacy, population, size, drawn == "poisson", void, is_personal)
    if privacy.target_epsilon is None:
        return config, accountant
    if privacy.noise_option in aggregator.given:
        raise InputError(f"target_epsilon chooses {privacy.noise_option}, so set only one of them.")
    rounds = privacy.target_rounds or (config.bench.rounds if "bench" in config.parts else None)
    if rounds is None:
        raise InputError("Outside fedreg.bench, target_epsilon needs target_rounds as well.")
    noise = least_noise(accountant, rounds)
    privacy = replace(privacy, noise_multiplier=noise, target_rounds=rounds)
    config = config.with_value(OptionId("aggregator", privacy.noise_option), noise)
    return config, replace(accountant, privacy=privacy)


def require_sampler_for_states(config: RunConfig) -> None:
    """Skip a private run whose clients keep a state, if its epsilon would then be wrong."""
    sampler = config.parts["sampling"]
    if sampler.declaration.accounted_as == "unamplified" and not _why_void(config):
        raise NotOnBackend(
            f"There is no privacy guarantee with sampling={sampler.name} if clients keep a state, "
            "since one client's data could then sway many updates. Set sampling=poisson or fixed."
        )


def _why_void(config: RunConfig) -> str | None:
    """Return why the algorithm itself has no guarantee, if it has none."""
    if config.is_asynchronous:
        return "one client's speed decides whose updates share a buffer"
    if config.parts["sampling"].declaration.accounted_as is None:
        return f"sampling={config.parts['sampling'].name} may let one client sway a whole cohort"
    if changed := _changed_since_declared(config.parts["aggregator"].declaration):
        return f"the aggregator has its own {changed}, but doesn't declare its own privacy"
    if "mixing" in config.parts:
        return "mixing puts one client's update into the others'"
    return None


def _changed_since_declared(aggregator: type) -> str | None:
    """Return a method that a subclass has replaced, below the class that declares the privacy."""
    mechanism = (*ROLES["aggregator"].traced.split(), "noise", "client_noise")
    below = itertools.takewhile(lambda base: "privacy" not in vars(base), aggregator.__mro__)
    return next((name for base in below for name in mechanism if name in vars(base)), None)


def _leak(config: RunConfig, is_tuned: bool) -> str | None:
    """These are no part of the algorithm, which keeps the noise and the rounds of its budget."""
    if is_tuned:
        return "its settings were tuned on the clients' own rows, without noise"
    attack = config.parts.get("attack")
    if attack and issubclass(attack.declaration, CohortAttack) and attack.declared().attackers:
        return "the attackers pass on what honest clients sent"
    return None


_CLASSES = "the list of classes (set class_names)"
_LABEL_SCALE = (
    "the label's mean and standard deviation (use a model that ignores ctx.data.label_mean and "
    "label_scale)"
)


def pooled_of(config: RunConfig, task: LoadedTask) -> list[str]:
    """Return each such thing, with the way to avoid it in brackets."""
    found = list(task.dataset.pooled)
    if task.has_pooled_classes:
        found.append(_CLASSES)
    if _may_use_label_scale(config, task):
        found.append(_LABEL_SCALE)
    return found


def _may_use_label_scale(config: RunConfig, task: LoadedTask) -> bool:
    """Every model is told the scale of labels that are numbers. Only a regression lists that."""
    dataset, kind = task.dataset, task.task.kind
    labels = dataset.train.columns.get("y")
    if labels is None or labels.dtype.kind != "f" or dataset.scaling != "pooled":
        return False
    if kind in ("ratings", "generation"):  # The built-in models of these don't train with it.
        return not config.parts["model"].is_built_in
    return kind != "regression"


class Seeds(NamedTuple):
    """Those of two of a run's streams."""

    cohorts: int
    noise: int


def is_secret(config: RunConfig, task: Task) -> bool:
    """Return whether a run's `Seeds` come from the user's secret."""
    is_private = task.unpooled or config.is_private
    return bool(is_private) and not task.is_public and config.run.noise_seed is None


def seeds_of(config: RunConfig, task: Task, seed: int, identity: Callable[[], str]) -> Seeds:
    """Return a run's seeds. `identity` gives what sets it apart from any other run.

    The rows of a table share their cohorts. But no two secret runs share their noise, or the
    difference of their weights would have none.
    """
    if not is_secret(config, task):
        public = seed + ((config.run.noise_seed or 0) << 64)
        return Seeds(public, public)
    secret = cache.secret()

    def derived(text: str) -> int:
        return int.from_bytes(hmac.digest(secret, text.encode(), "sha256")[: SEED_BITS // 8])

    return Seeds(derived(f"cohorts {seed}"), derived(f"noise {seed} {identity()}"))
