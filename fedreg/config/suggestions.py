"""Explaining a key that fits no option, with the one that may have been meant."""

from collections.abc import Iterable

from fedreg.config.core_options import CORE, idle_without
from fedreg.config.run_config import PartConfig, RunConfig
from fedreg.config.settings import Setting, parse_key
from fedreg.errors import InputError, suggest
from fedreg.protocol import Task
from fedreg.protocol.options import Part, options_of
from fedreg.protocol.roles import ROLES, swappable
from fedreg.registry.catalog import Catalog
from fedreg.registry.registration import words


def unused(catalog: Catalog, key: str, configs: Iterable[RunConfig]) -> InputError:
    """Return the error for a key that fits none of `configs`."""
    known, prefixes, has_task = set(), set(), False
    for config in configs:
        has_task |= "task" in config.parts
        known |= {parse_key(key).name for key in config.options()}
        prefixes |= {config.algorithm, *config.parts, *(p.name for p in config.parts.values())}
    *qualifiers, option = key.split(".")
    for qualifier in qualifiers:
        if qualifier not in prefixes:
            hint = suggest(qualifier, prefixes)
            return InputError(f"In {key!r}, {qualifier!r} is no algorithm or part here. {hint}")
    if qualifiers in ([], ["run"]) and (needed := idle_without({}, option)):
        return InputError(f"{option} does nothing without {needed}.")
    if option in known and (readers := partitions_with(catalog, option)):
        return InputError(f"{option} does nothing without partition={readers[-1]}.")
    if option in ROLES and (base := ROLES[option].needs):
        leader = ROLES[option].leader
        entries = catalog.entries(ROLES[leader].kind)
        fit = [e.entry.name for e in entries if e.known_class and issubclass(e.known_class, base)]
        return InputError(f"{option} works only if the {leader} is one of: {', '.join(fit)}.")
    if option in ROLES and ROLES[option].replaced_by:
        return InputError(f"{option} does nothing for a client update with a loop of its own.")
    if option in ("seed", "seeds"):
        return InputError(
            f"{option} is no option. Use --seeds N; from Python, seeds= or build(seed=)."
        )
    if option in known:
        return InputError(
            f"{'.'.join(qualifiers)} has no option {option!r}, though another part has."
        )
    if option == "evaluation":
        return InputError(f"{option} fits no run here: a generator is scored by its samples.")
    if option in options_of(CORE["bench"]):
        return InputError(f"{option} is an option of fedreg.bench, not of an algorithm.")
    if option in options_of(Task) and not has_task:
        return InputError(f"{option} is an option of the task: give it to fedreg.task().")
    if owners := owners_of(catalog, option, ROLES):
        return InputError(f"{option} fits no run here. It is an option of {', '.join(owners)}.")
    return InputError(f"Unknown option {key!r}. {suggest(option, {*known, *swappable()})}")


def partitions_with(catalog: Catalog, option: str) -> list[str]:
    """Name the built-in partitions that follow an option of the task."""
    entries = catalog.built_in("partition")
    return [each.entry.name for each in entries if option in options_of(each.declaration())]


def owners_of(catalog: Catalog, option: str, roles: Iterable[str]) -> list[str]:
    """Name the installed parts that have an option, as far as is known without importing them."""
    owners = {
        f"the {words(each.kind)} {each.entry.name!r}"
        for role in roles
        for each in catalog.entries(ROLES[role].kind)
        if (part := each.known_class) and issubclass(part, Part) and option in options_of(part)
    }
    return sorted(owners)


def require_known_default(
    catalog: Catalog, config: RunConfig, task: PartConfig, default: Setting, is_swapped: bool
) -> None:
    """Refuse a default that fits nothing, unless it may be for a part that isn't in this run."""
    assert default.author is not None
    name, where = default.name, f"{default.key}, a default of {default.author.label},"
    if name in task.options:
        raise InputError(
            f"{where} is an option of the task. Only its class or the user may set it."
        )
    if is_swapped or name in options_of(CORE["bench"]) or owners_of(catalog, name, swappable()):
        return
    known = [each for part in config.parts.values() for each in part.options]
    raise InputError(f"{where} is no option. {suggest(name, known)}")
