"""Which runs share a compiled program: those that differ only in seed and run-time options."""

import collections
import functools
from collections.abc import Hashable, Mapping
from typing import Any

from fedreg.config.run_config import RunConfig
from fedreg.engine.program.builds import Builds, Kept
from fedreg.protocol import ArraySpec, Context
from fedreg.protocol.augmentation import Chain
from fedreg.protocol.options import Part, options_of, own_options, values_of
from fedreg.registry.code_hashes import is_fedregs

MOST_PROGRAMS = 16


def run_time_options(by_role: Mapping[str, Part]) -> list[tuple[str, str]]:
    """Return the role and name of each option that compiled code can take as an input."""
    return [
        (role, name)
        for role, part in by_role.items()
        for name in _run_time(type(part))
        if role != "model" and isinstance(getattr(part, name), float)
    ]


class SharedPrograms:
    """The programs that a worker has used last."""

    def __init__(self) -> None:
        self._kept: collections.OrderedDict[Hashable, Kept] = collections.OrderedDict()

    def builds(
        self,
        config: RunConfig,
        by_role: Mapping[str, Part],
        ctx: Context,
        seed: int,
        tables: Mapping[str, ArraySpec],
    ) -> Builds:
        """Return what earlier runs have built for these parts, where it is sure to be the same."""
        if not all(_can_share(part) for role, part in by_role.items() if role != "model"):
            return Builds({})
        run_time = run_time_options(by_role)
        parts = tuple(
            (
                role,
                type(part),
                repr([v for k, v in values_of(part).items() if (role, k) not in run_time]),
            )
            for role, part in by_role.items()
            if role != "model"
        )
        # A user's model may draw constants from the seed, as well as weights.
        model = config.parts["model"]
        kinds = model.declaration, type(by_role["model"])
        of_model = kinds, repr(model.values), None if model.is_built_in else seed
        facts = ctx.population, ctx.cohort_size, ctx.data, ctx.kinds, ctx.private, ctx.precision
        key: Any = (
            parts,
            of_model,
            repr(
                (
                    facts,
                    ctx.asynchronous,
                    ctx.expected_answers,
                    tables,
                    run_time,
                    config.run.padding,
                )
            ),
        )
        self._kept[key] = kept = self._kept.pop(key, {})
        if len(self._kept) > MOST_PROGRAMS:
            self._kept.popitem(last=False)
        return Builds(kept)


def _can_share(part: Part) -> bool:
    """Return whether a part's traced methods depend only on their arguments and its options.

    Another's part may have kept something of its run in Python, such as its initial weights. It
    says otherwise by declaring a run-time option. A value stored on it may follow from that option.
    """
    kind = type(part)
    if isinstance(part, Chain):
        return all(_first_foreign(link) is object for link in part.links)
    if _first_foreign(kind) is object:
        return True
    members = (each for base in kind.__mro__ for each in vars(base).values())
    caches = any(isinstance(each, functools.cached_property) for each in members)
    return bool(_run_time(kind)) and not caches and vars(part).keys() <= options_of(kind).keys()


def _run_time(part: type[Part]) -> list[str]:
    """Return a class's run-time options. A user's subclass may branch on those it inherits."""
    names = [name for name, option in options_of(part).items() if option.run_time]
    own = _first_foreign(part)
    if own is object:
        return names
    return [name for name in names if name in own_options(own)]


def _first_foreign(part: type) -> type:
    """Return the first class of a part's that is not fedreg's. For a built-in that is `object`."""
    return next(base for base in part.__mro__ if not is_fedregs(base))
