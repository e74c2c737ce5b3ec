"""Which of a task's tuned algorithms a run resembles. That goes by its parts, and not its name."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fedreg.config.run_config import PartConfig, RunConfig
from fedreg.config.settings import Setting, parse_settings
from fedreg.errors import InputError
from fedreg.protocol import Recipe, Task
from fedreg.protocol.options import claims_of, options_of
from fedreg.registry.catalog import Catalog

ROLES = ("client_update", "server_update")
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
        return self.parts == tuple(_arithmetic(config.parts[role].declaration) for role in ROLES)


def nearest(
    catalog: Catalog, config: RunConfig, task: PartConfig, settings: Sequence[Setting]
) -> Kin | None:
    """Return the algorithm whose parts are the nearest bases of a run's, if there is one.

    Among those with the same parts, the recipes' defaults decide, such as the local weights.
    """
    ours = [config.parts[role].declaration for role in ROLES]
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
            parts = (catalog.find(role, getattr(recipe, role)) for role in ROLES)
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
