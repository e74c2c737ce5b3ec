"""Whether a private run has a guarantee, and where its secret draws come from."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fedreg.config.run_config import RunConfig
from fedreg.config.settings import OptionId
from fedreg.engine.blame import blame
from fedreg.errors import InputError, NotOnBackend
from fedreg.protocol import CohortAttack, Dataset, Privacy, Sampler
from fedreg.protocol.parts import RunPart
from fedreg.registry.registration import words
from fedreg.simulation.loaded_task import LoadedTask
from fedreg.simulation.privacy.accounting import Accountant, Guarantee, OverBudget, noise_for_target
from fedreg.simulation.setup.build import cohort_size
from fedreg.simulation.setup.client_settings import Settings, from_number

_TUNED = "its settings were tuned on the clients' own rows, without noise"
_HARMLESS = "notes", "obstacle", "row_wise", "upload_bytes", "weighs_equally"
"""The methods that have no say in what is computed."""


def accounted(
    config: RunConfig,
    population: int,
    pooled: Sequence[str] = (),
    is_tuned: bool = False,
    settings: Settings | None = None,
) -> tuple[RunConfig, Guarantee | None]:
    """Return a run with the noise that its `target_epsilon` takes, and any guarantee of its.

    `pooled` is what it has computed from all clients' rows, and `is_tuned` whether those have
    chosen its settings. `settings` are the clients' own.
    """
    for role in config.roles:
        if config.parts[role].declaration.privacy is not RunPart.privacy:
            with blame(config.labels[role], "privacy"):  # `config.private` passes over a fault.
                config.parts[role].declared().privacy()
    if not config.private:
        return config, None
    (role, privacy), *others = config.private.items()
    if others:
        raise OverBudget(
            f"Both {config.parts[role].name} and {config.parts[others[0][0]].name} add noise for "
            "privacy, but a run has one epsilon. Choose one of them."
        )
    if privacy.target_epsilon and privacy.noise_option in {
        *config.parts[role].given,
        *(settings or ()),
    }:
        raise InputError(f"target_epsilon chooses {privacy.noise_option}, so set only one of them.")
    if privacy.unit == "row":
        return config, _for_rows(config, role, pooled, is_tuned, settings or {})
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
    rounds = target_rounds(config, privacy)
    noise = noise_for_target(accountant, rounds)
    privacy = replace(privacy, noise_multiplier=noise, target_rounds=rounds)
    config = config.with_value(OptionId(role, privacy.noise_option), noise)
    return config, replace(accountant, privacy=privacy)


def target_rounds(config: RunConfig, privacy: Privacy) -> int:
    """Return the rounds that a `target_epsilon` must last for."""
    rounds = privacy.target_rounds or (config.bench.rounds if "bench" in config.parts else None)
    if rounds is None:
        raise InputError("Outside fedreg.bench, target_epsilon needs target_rounds as well.")
    return rounds


def _for_rows(
    config: RunConfig, role: str, pooled: Sequence[str], is_tuned: bool, settings: Settings
) -> Guarantee:
    """Skip a run whose rows' epsilons wouldn't hold. A worker works those out."""
    privacy, part = config.private[role], config.parts[role]
    if role != "client_update" or privacy.max_epsilon:
        raise InputError(
            f"{part.name} declares privacy for each row. Only a client update can, since it sees "
            "the rows, and its budget is target_epsilon."
        )
    declared = [privacy]
    for row in np.unique(np.transpose([*settings.values()]), axis=0) if settings else ():
        own = {
            k: from_number(part.options[k], v) for k, v in zip(settings, row.tolist(), strict=True)
        }
        declared.append(part.declaration(**{**part.values, **own}).privacy())
    if any(d.target_epsilon and d.noise_multiplier != privacy.noise_multiplier for d in declared):
        raise InputError(
            f"target_epsilon chooses {privacy.noise_option}, so give a client only one of them."
        )
    has_target = any(each.target_epsilon for each in declared)
    if has_target or any(each.noise_multiplier for each in declared):
        for reason in filter(None, _leaks_of_rows(config, pooled, is_tuned, has_target)):
            raise OverBudget(f"No row would have an epsilon, since {reason}.")
    rounds = target_rounds(config, privacy) if has_target else None
    return Guarantee(replace(privacy, target_rounds=rounds))


def _leaks_of_rows(
    config: RunConfig, pooled: Sequence[str], is_tuned: bool, has_target: bool
) -> Iterator[str | None]:
    sampler = config.parts["sampling"]
    yield _changed_mechanism(config)
    if pooled:
        yield f"one row would change the others, through {'; '.join(pooled)}"
    if is_tuned:
        yield f"{_TUNED}. Tune on other data"
    if config.run.class_weight:
        yield "under class_weight one row changes the weights of its client's others"
    if (
        sampler.declaration.observe is not Sampler.observe
        or sampler.declaration.accounted_as is None
    ):
        yield f"sampling={sampler.name} may go by the clients' losses, which have no noise"
    if has_target and config.is_asynchronous:
        yield "in asynchronous rounds it isn't known how often a client will train"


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
    if changed := _changed_mechanism(config):
        return changed
    if "mixing" in config.parts:
        return "mixing puts one client's update into the others'"
    return None


def _changed_mechanism(config: RunConfig) -> str | None:
    """Look for a method that a subclass has replaced, below the class that declares the privacy."""
    for role in config.private:
        bases = config.parts[role].declaration.__mro__
        *below, declarer = bases[: 1 + next(n for n, b in enumerate(bases) if "privacy" in vars(b))]
        for name in (name for base in below for name in vars(base) if name not in _HARMLESS):
            if not name.startswith("__") and inspect.isfunction(getattr(declarer, name, None)):
                return f"the {words(role)} has its own {name}, but doesn't declare its own privacy"
    return None


def _leak(config: RunConfig, is_tuned: bool) -> str | None:
    """These are no part of the algorithm, which keeps the noise and the rounds of its budget."""
    if is_tuned:
        return _TUNED
    attack = config.parts.get("attack")
    if attack and issubclass(attack.declaration, CohortAttack) and attack.declared().attackers:
        return "the attackers pass on what honest clients sent"
    return None


_CLASSES = "the list of classes (set class_names)"
_OWN_SCALE = "each client's own means (set scaling=public)"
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
    if config.unpooled == "rows" and _mixes_own_rows(task.dataset):
        found.append(_OWN_SCALE)
    return found


def _mixes_own_rows(dataset: Dataset) -> bool:
    """Even without scaling, a blank cell takes its client's mean."""
    if not dataset.standardize or dataset.scaling == "public":
        return False
    return dataset.scaling == "client" or bool(np.isnan(dataset.train.columns["x"]).any())


def _may_use_label_scale(config: RunConfig, task: LoadedTask) -> bool:
    """Every model is told the scale of labels that are numbers. Only a regression lists that."""
    dataset, kind = task.dataset, task.task.kind
    labels = dataset.train.columns.get("y")
    if labels is None or labels.dtype.kind != "f" or dataset.scaling != "pooled":
        return False
    if kind in ("ratings", "generation"):  # The built-in models of these don't train with it.
        return not config.parts["model"].is_built_in
    return kind != "regression"
