"""The defaults that a task, an algorithm and an aggregator give to other parts' options.

A run takes a task's tuned rates by its parts, and not by its name: see `Kin`.
"""

import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fedreg.config.core_options import CORE
from fedreg.config.run_config import PartConfig, RunConfig
from fedreg.config.settings import Author, OptionId, Setting, parse_settings
from fedreg.errors import InputError
from fedreg.protocol import Recipe, Task
from fedreg.protocol.options import claims_of, options_of, plain
from fedreg.protocol.roles import recipe_roles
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
        and any(o.role in (*TUNED_ROLES, "evaluation") for o in config.named(each.name, each.part))
    ]


def of_recipe(catalog: Catalog, recipe: Recipe) -> list[Setting]:
    """Return an algorithm's parts and its defaults."""
    is_built_in = catalog.find("algorithm", recipe.name).plugin.is_built_in
    author = Author(f"the algorithm {recipe.name}", "algorithm", is_built_in)
    parts = {f"run.{role.name}": getattr(recipe, role.name) for role in recipe_roles()}
    named = parse_settings({key: name for key, name in parts.items() if name}, (), author)
    return [*named, *parse_settings(recipe.defaults, names_of(recipe), author)]


def of_aggregator(config: RunConfig, recipe: Recipe) -> list[Setting]:
    """Return the defaults of a run's aggregator."""
    part = config.parts["aggregator"]
    author = Author(config.labels["aggregator"], "aggregator", _has_built_in_defaults(part))
    return parse_settings(part.declaration.defaults, names_of(recipe), author)


def is_outranked(config: RunConfig, default: Setting, option: OptionId) -> bool:
    """Return whether a task's default gives way to one that a subclass has assigned."""
    if not default.author or default.author.kind != "task":
        return False
    if default.algorithm is None:
        return default.part in (None, option.role) and config.declared(option).overrides_task
    is_inherited = default.algorithm not in (config.algorithm, config.mirrors)
    return is_inherited and config.parts[option.role].has_own_default(option.name)


def replaced(config: RunConfig, general: Sequence[Setting]) -> Iterator[str]:
    """Yield a note for each default of a third party's part that the task's has replaced."""
    for role in (role for role in config.roles if config.parts[role].is_third_party):
        part = config.parts[role]
        stated = inspect.get_annotations(part.declaration).keys() & part.options.keys()
        for default in sorted(general, key=lambda each: each.key):
            name = default.name
            if (
                default.part not in (None, role)
                or name not in stated - part.given
                or name not in part.values
            ):
                continue
            option = part.options[name]
            own, value = option.parse(option.default), part.value(name)
            if own != value == option.parse(default.value):
                yield (
                    f"{part.name} runs with the task's {name}={plain(value)}, not its own "
                    f"default, {plain(own)}. To choose, use --set or a Recipe's defaults."
                )


def reset(config: RunConfig, tuned: Mapping[OptionId, Setting]) -> Iterator[str]:
    """Yield a note for each of the task's defaults that an instance set back to its class's."""
    for (role, name), default in sorted(tuned.items()):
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


TUNED_ROLES = ("client_update", "server_update")
"""Those whose parts have the rates."""
_WITHOUT_ARITHMETIC = {
    "notes",
    "obstacle",
    "row_wise",
    "weighs_equally",
    "task_kinds",
    "checked_with",
}


class Kin(NamedTuple):
    """An algorithm that a task has defaults for."""

    name: str
    """As the task writes it."""
    parts: tuple[type, ...]
    defaults: Mapping[str, Any]

    def is_same_as(self, config: RunConfig) -> bool:
        """Return whether a run's parts compute just what this one's do."""
        return self.parts == tuple(
            _arithmetic(config.parts[role].declaration) for role in TUNED_ROLES
        )


def nearest(
    catalog: Catalog, config: RunConfig, task: PartConfig, settings: Sequence[Setting]
) -> Kin | None:
    """Return the algorithm whose parts are the nearest bases of a run's, if there is one.

    Among those with the same parts, the recipes' defaults decide, such as the local weights.
    """
    ours = [config.parts[role].declaration for role in TUNED_ROLES]
    values = {each.name: str(each.value) for each in settings}

    def likeness(kin: Kin) -> tuple[int, int]:
        theirs = parse_settings(kin.defaults, ())
        shared = [1 if values.get(each.name) == str(each.value) else -1 for each in theirs]
        return sum(len(part.__mro__) for part in kin.parts), sum(shared)

    declared: Any = task.declaration
    bases = (k for k in _known(catalog, declared) if all(map(issubclass, ours, k.parts)))
    return max(bases, key=likeness, default=None)


@functools.lru_cache(maxsize=8)
def _known(catalog: Catalog, task: type[Task]) -> list[Kin]:
    found = []
    named = (key.partition(".")[0] for key in task.defaults if "." in key)
    # FedAvg's are the defaults for all, so it keeps its equals from taking a variant's.
    for name in dict.fromkeys(["fedavg", *task.tuned, *named]):
        with contextlib.suppress(InputError):  # It may be a part's name, or not be installed.
            recipe: Recipe = catalog.recipe(catalog.built_in_name("algorithm", name))
            parts = (catalog.find(role, getattr(recipe, role)) for role in TUNED_ROLES)
            classes = tuple(_arithmetic(part.declaration()) for part in parts)
            found.append(Kin(name, classes, recipe.defaults))
    return found


def _arithmetic(part: type[Any]) -> type:
    """Return the first of a class and its bases that has a say in what is computed."""
    for base in part.__mro__:
        own = (
            vars(base).keys()
            - options_of(part).keys()
            - claims_of(part).keys()
            - _WITHOUT_ARITHMETIC
        )
        if any(not name.startswith(("__", "_abc_")) for name in own):
            return base
    return part
