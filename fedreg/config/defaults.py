"""The defaults that a task, an algorithm and an aggregator give to other parts' options."""

import contextlib
import inspect
import types
from collections.abc import Iterator, Sequence

from fedreg.config import kinship
from fedreg.config.core_options import CORE, WITH_A_FLAG
from fedreg.config.run_config import PartConfig, RunConfig
from fedreg.config.settings import Author, OptionId, Setting, parse_settings
from fedreg.errors import InputError
from fedreg.protocol import Recipe
from fedreg.protocol.options import Option, options_of, plain
from fedreg.protocol.roles import part_kinds, recipe_roles, role_of
from fedreg.registry.catalog import Catalog, Registered
from fedreg.registry.code_hashes import is_fedregs
from fedreg.registry.registration import INSTANCE_OF


def names_of(recipe: Recipe) -> list[str]:
    """Return the algorithms whose settings a recipe takes: its own, then one that it mirrors."""
    return [name for name in (recipe.name, recipe.mirrors) if name]


def of_task(
    catalog: Catalog, recipe: Recipe, task: PartConfig
) -> tuple[list[Setting], list[Setting], list[Setting]]:
    """Return a task's defaults: for all algorithms, for the one that is mirrored, and for this."""
    author = Author(f"the task {task.name}", "task", _has_built_in_defaults(task))
    algorithms, defaults = catalog.names("algorithm"), dict(task.declaration.defaults)
    general = {k: v for k, v in defaults.items() if k.partition(".")[0] not in algorithms}
    if author.is_built_in:  # It was tuned for fedreg's algorithm, not for a plugin's namesake.
        pieces = [(*key.partition("."), value) for key, value in defaults.items()]
        defaults = {catalog.built_in_name("algorithm", a) + dot + b: v for a, dot, b, v in pieces}
    special = parse_settings(defaults, names_of(recipe), author)
    mirrored = [each for each in special if each.algorithm not in (None, recipe.name)]
    own = [each for each in special if each.algorithm == recipe.name]
    return parse_settings(general, names_of(recipe), author), mirrored, own


def of_kin(config: RunConfig, task: PartConfig, kin: str) -> list[Setting]:
    """Return the task's defaults for another algorithm, where a run's parts have the options."""
    author = Author(f"the task {task.name}", "task", _has_built_in_defaults(task))
    return [
        each
        for each in parse_settings(task.declaration.defaults, [kin], author)
        if each.algorithm
        and any(
            o.role in (*kinship.ROLES, "evaluation") for o in config.named(each.name, each.part)
        )
    ]


def of_recipe(catalog: Catalog, recipe: Recipe) -> list[Setting]:
    """Return an algorithm's parts and its defaults."""
    is_built_in = catalog.find("algorithm", recipe.name).plugin.is_built_in
    author = Author(f"the algorithm {recipe.name}", "algorithm", is_built_in)
    parts = {role.name: name for role in recipe_roles() if (name := getattr(recipe, role.name))}
    return parse_settings(parts | dict(recipe.defaults), names_of(recipe), author)


def of_aggregator(config: RunConfig, recipe: Recipe) -> list[Setting]:
    """Return the defaults of a run's aggregator."""
    part = config.parts["aggregator"]
    author = Author(config.labels["aggregator"], "aggregator", _has_built_in_defaults(part))
    return parse_settings(part.declaration.defaults, names_of(recipe), author)


def targets(catalog: Catalog, config: RunConfig, default: Setting) -> list[OptionId]:
    """Return the options that take a default. A subclass's own outranks a task's for all."""
    found = _written_for(catalog, config, default)
    if not default.author or default.author.kind != "task":
        return found
    if default.key == default.name:
        return [each for each in found if not config.declared(each).overrides_task]
    if default.algorithm not in (None, config.algorithm, config.mirrors):  # It is inherited.
        return [each for each in found if not config.parts[each.role].has_own_default(each.name)]
    return found


def _written_for(catalog: Catalog, config: RunConfig, default: Setting) -> list[OptionId]:
    """Return the options that a default was written for.

    fedreg's own defaults know only fedreg's own options. A third party's task means those too, if
    the run has one, and its algorithm or aggregator means any option of that name.
    """
    author, name = default.author, default.name
    assert author is not None
    if default.part:
        found = config.named(name, default.part)
    elif author.is_built_in:
        found = [each for each in config.named(name) if _is_usual(catalog, config, each)]
        found = [each for each in found if not _is_count_beside_cap(catalog, config, each)]
    else:
        found = config.claimants(name)
        if len(found) > 1 and (author.kind == "task" or name in WITH_A_FLAG):
            found = [each for each in found if _is_usual(catalog, config, each)] or found
    return [each for each in found if each.role != "task"]


def replaced(config: RunConfig, general: Sequence[Setting]) -> Iterator[str]:
    """Yield a note for each default of a third party's part that the task's has replaced."""
    for part in (config.parts[role] for role in config.roles if config.parts[role].is_third_party):
        stated = inspect.get_annotations(part.declaration).keys() & part.options.keys()
        for default in sorted(general, key=lambda each: each.key):
            name = default.key
            if name not in stated - part.given or name not in part.values:
                continue
            option = part.options[name]
            own, value = option.parse(option.default), part.value(name)
            if own != value == option.parse(default.value):
                yield (
                    f"{part.name} runs with the task's {name}={plain(value)}, not its own "
                    f"default, {plain(own)}. To choose, use --set or a Recipe's defaults."
                )


def reset(catalog: Catalog, config: RunConfig, tuned: Sequence[Setting]) -> Iterator[str]:
    """Yield a note for each of the task's defaults that an instance set back to its class's."""
    strongest = {option: each for each in tuned for option in _written_for(catalog, config, each)}
    for (role, name), default in sorted(strongest.items()):
        part = config.parts[role]
        if role in CORE or not _is_left_alone(part, name):
            continue
        key = name if config.claimants(name) == [(role, name)] else f"{role}.{name}"
        with contextlib.suppress(InputError):  # A value that the part refuses is of no use to it.
            theirs = part.options[name].parse(default.value)
            if theirs != (own := part.options[name].parse(part.value(name))):
                yield (
                    f"{part.name} is an instance, so it runs with its class's {name}={plain(own)}, "
                    f"not the task's tuned {name}={plain(theirs)}. For the tuned value, set "
                    f"{key}={plain(theirs)}, or register a subclass in place of the instance."
                )


def _is_left_alone(part: PartConfig, name: str) -> bool:
    """Return whether the part is an instance, and nobody chose the value of this option."""
    if isinstance(part.source, Registered):
        made_from, is_set = vars(part.declaration).get(INSTANCE_OF), name in part.values
    else:
        made_from, is_set = part.source, name in part.given
    if made_from is None or is_set:
        return False
    option = options_of(made_from)[name]
    is_default = option.parse(part.value(name)) == option.parse(option.default)
    return bool(is_default) and not option.overrides_task


def _has_built_in_defaults(part: PartConfig) -> bool:
    owner = next(base for base in part.declaration.__mro__ if "defaults" in vars(base))
    return is_fedregs(owner)


def _is_usual(catalog: Catalog, config: RunConfig, option: OptionId) -> bool:
    """Return whether fedreg's own parts have such an option in that role."""
    declared = config.declared(option)
    if option.role in CORE or declared.follows:
        return True
    return any(
        ours.yields == declared.yields and not (ours.follows and option.role != "client_update")
        for ours in _namesakes(catalog, option)
    )


def _is_count_beside_cap(catalog: Catalog, config: RunConfig, option: OptionId) -> bool:
    """Return whether a plugin's option has a value, where fedreg's of that name is an unset cap.

    Then they mean different things, as a number of steps and a cap on the steps do.
    """
    if not config.parts[option.role].is_third_party:
        return False
    declared, namesakes = config.declared(option), list(_namesakes(catalog, option))
    if types.NoneType not in declared.types:
        return any(types.NoneType in ours.types for ours in namesakes)
    return declared.default is not None and {ours.default for ours in namesakes} == {None}


def _namesakes(catalog: Catalog, option: OptionId) -> Iterator[Option]:
    """Yield the options that fedreg's own parts have with this role and name."""
    for kind in part_kinds():
        for entry in catalog.entries(kind):
            part = entry.known_class if entry.plugin.is_built_in else None
            ours = options_of(part).get(option.name) if part else None
            if part and ours and role_of(kind, part) == option.role:
                yield ours
