"""Giving each setting to the option that it is meant for."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fedreg.config import defaults
from fedreg.config.core_options import CORE, WITH_A_FLAG, idle_without
from fedreg.config.implied import implying, is_changed
from fedreg.config.run_config import PartConfig, RunConfig
from fedreg.config.settings import OptionId, Setting
from fedreg.config.suggestions import partitions_with, require_known_default
from fedreg.errors import InputError
from fedreg.protocol.options import options_of, plain
from fedreg.protocol.roles import (
    ROLES,
    swappable,
)
from fedreg.registry.catalog import Catalog, Registered


def option_for(config: RunConfig, setting: Setting) -> OptionId | None:
    """Return the one option that a setting is for, if the run has it."""
    name, author = setting.name, setting.author
    if setting.key == "epsilon" and not author and config.private:
        raise InputError(
            "epsilon is no privacy budget: that is max_epsilon or target_epsilon. For an "
            "optimizer's constant, write server_update.epsilon."
        )
    found = config.claimants(name, setting.part)
    if author and not found:  # An option that would have followed takes the default itself.
        followers = (each for each in config.named(name) if config.declared(each).follows)
        found = [each for each in followers if ROLES[each.role].leader == setting.part][:1]
    if not setting.part and WITH_A_FLAG.get(name) in found:
        return WITH_A_FLAG[name]
    if len(found) > 1:
        spelt = " or ".join(f"{role}.{name}" for role, name in found)
        whose = f", a default of {author.label}," if author else ""
        raise InputError(
            f"{setting.key}{whose} is an option of several parts of {config.algorithm}. "
            f"Write {spelt}."
        )
    return found[0] if found else None


def with_defaults(
    catalog: Catalog,
    config: RunConfig,
    task: PartConfig,
    settings: Sequence[Setting],
    is_swapped: bool,
) -> RunConfig:
    """Apply defaults. A part that the user gave as an object keeps the values that it has."""
    for default in settings:
        option = option_for(config, default)
        if option is None or option.role == "task":
            require_known_default(catalog, config, task, default, is_swapped)
        elif _is_choice(option) or defaults.is_outranked(config, default, option):
            continue
        elif option.role in CORE or isinstance(config.parts[option.role].source, Registered):
            config = config.with_value(option, default.value)
    return config


def with_users(
    catalog: Catalog, config: RunConfig, settings: Sequence[Setting]
) -> tuple[RunConfig, frozenset[str], dict[OptionId, Setting]]:
    """Apply the user's settings. Also return the keys that fit, and each option's last setting."""
    winners: dict[OptionId, Setting] = {}
    fitting = set()
    for setting in settings:
        option, role = option_for(config, setting), setting.name
        if option and _is_choice(option):  # It has been applied.
            is_met = role in config.parts or (ROLES[role].is_optional and is_none(setting.value))
            option = option if is_met else None
        elif option:
            config = config.with_value(option, setting.value, is_users=True)
        else:  # At its default, an option that would imply a part asks for a run without that.
            for each in config.roles:
                for entry, name, _ in implying(catalog, ROLES[each], config, [setting]):
                    if not is_changed(entry, name, setting.value):
                        default = options_of(entry.declaration())[name].default
                        option, setting = OptionId("run", name), replace(setting, value=default)
        if option:
            winners[option] = setting
            fitting.add(setting.key)
    # So a grid over partitions has no runs that differ in name only. If no run uses such an
    # option, its key fits none, which is an error.
    for option in [each for each in winners if _is_idle(catalog, config, each)]:
        part = config.parts[option.role]
        values = {k: v for k, v in part.values.items() if k != option.name}
        config = config.with_part(option.role, replace(part, values=values))
        fitting.remove(winners.pop(option).key)
    return config, frozenset(fitting), winners


def with_followers(config: RunConfig) -> RunConfig:
    """Give each option that follows, and that nobody set, its leader's value."""
    for role in config.roles:
        part = config.parts[role]
        for name in sorted(part.options.keys() - part.values.keys()):
            if config.follows(option := OptionId(role, name)):
                try:
                    config = config.with_value(option, config.parts[ROLES[role].leader].value(name))
                except InputError as error:
                    raise InputError(f"{error} Set {role}.{name} as well.") from None
    return config


def bypassed(config: RunConfig, winners: Mapping[OptionId, Setting]) -> Iterator[str]:
    """Yield a note for each plugin's option whose name the user set, but as that of a flag."""
    for name, flagged in WITH_A_FLAG.items():
        if flagged not in winners or winners[flagged].part:
            continue
        for role, _ in (each for each in config.named(name) if each not in winners):
            yield (
                f"The option {name} of {config.parts[role].name} stays "
                f"{plain(config.parts[role].value(name))}. To change it, set {role}.{name}."
            )


def as_given(config: RunConfig, option: OptionId, typed: Any) -> Any:
    """Return the user's value as a label shows it."""
    parsed = config.parts[option.role].values.get(option.name)
    if isinstance(parsed, float) and re.fullmatch(r"\s*[-+]?\d+\s*", str(typed)):
        return int(parsed)  # So that a label says 1, as the user did, and not 1.0.
    return parsed if isinstance(parsed, int | float) else plain(typed)


def is_none(value: Any) -> bool:
    """Return whether a choice of a part asks for a run without one."""
    return str(value).strip().lower() == "none"


def _is_idle(catalog: Catalog, config: RunConfig, option: OptionId) -> bool:
    """Return whether another option has a value under which this one does nothing."""
    if option.role == "run":
        return bool(idle_without(config.parts["run"].values, option.name))
    is_unread = option.role == "task" and option.name not in config.parts["partition"].options
    return is_unread and bool(partitions_with(catalog, option.name))


def _is_choice(option: OptionId) -> bool:
    return option.role == "run" and option.name in swappable()
