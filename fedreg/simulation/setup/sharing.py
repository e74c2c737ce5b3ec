"""Which runs share a compiled program: those that differ only in seed and run-time options."""

import collections
import functools
from collections.abc import Hashable, Mapping
from typing import Any

from fedreg.config.run_config import RunConfig
from fedreg.engine.program.parts import Builds, Kept, Parts
from fedreg.protocol import ArraySpec, Context
from fedreg.protocol.options import Part, options_of, own_options, values_of
from fedreg.protocol.stages import Chain
from fedreg.registry.code_hashes import foreign_classes

MOST_PROGRAMS = 16
IN_CONTEXT = ("model", "loss")
"""The roles whose parts are in `ctx`. A back end may have made them of a user's function."""


def run_time_options(by_role: Mapping[str, Part]) -> list[tuple[str, str]]:
    """Return the role and name of each option that compiled code can take as an input.

    A plugin's class may branch on those that it inherits, so only its own declarations count.
    """
    return [
        (role, name)
        for role, part in by_role.items()
        for name, option in options_of(type(part)).items()
        if option.run_time and role not in IN_CONTEXT and isinstance(getattr(part, name), float)
        if all(name in own_options(own) for own in foreign_classes(type(part))[:1])
    ]


class SharedPrograms:
    """The programs that a worker has used last."""

    def __init__(self) -> None:
        self._kept: collections.OrderedDict[Hashable, Kept] = collections.OrderedDict()

    def builds(
        self,
        config: RunConfig,
        parts: Parts,
        ctx: Context,
        seed: int,
        tables: Mapping[str, ArraySpec],
    ) -> Builds:
        """Return what earlier runs have built for these parts, where it is sure to be the same."""
        by_role, run_time = parts.by_role, run_time_options(parts.by_role)
        # A plugin's part may keep something of its run in Python, such as its initial weights. By
        # declaring a run-time option it promises not to.
        declared = {role for role, _ in run_time}
        for role, part in by_role.items():
            links = part.links if isinstance(part, Chain) else [type(part)]
            is_ours = not any(map(foreign_classes, links))
            if (
                not is_ours
                and role not in IN_CONTEXT
                and (role not in declared or _has_derived(part))
            ):
                return Builds({})
        classes = tuple((role, type(part)) for role, part in by_role.items())
        constants = [
            {k: v for k, v in values_of(part).items() if (role, k) not in run_time}
            for role, part in by_role.items()
            if role not in IN_CONTEXT
        ]
        # A user's model may draw constants from the seed, as well as weights.
        chosen = [config.parts[role] for role in IN_CONTEXT if role in config.parts]
        of_model = [(each.values, None if each.is_built_in else seed) for each in chosen]
        facts = ctx.population, ctx.cohort_size, ctx.data, ctx.kinds, ctx.private, ctx.precision
        how = (
            ctx.asynchronous,
            ctx.expected_answers,
            tables,
            run_time,
            config.run.padding,
            parts.differing,
        )
        return self.under(
            (
                classes,
                *(each.declaration for each in chosen),
                repr((constants, of_model, facts, ctx.averages, how)),
            )
        )

    def under(self, key: Any) -> Builds:
        """Return what has been built under a key."""
        self._kept[key] = kept = self._kept.pop(key, {})
        if len(self._kept) > MOST_PROGRAMS:
            self._kept.popitem(last=False)
        return Builds(kept)


def _has_derived(part: Part) -> bool:
    """Return whether it can hold a value beside its options, which may follow from one of them."""
    members = (each for base in type(part).__mro__ for each in vars(base).values())
    caches = any(isinstance(each, functools.cached_property) for each in members)
    return caches or not vars(part).keys() <= options_of(type(part)).keys()
