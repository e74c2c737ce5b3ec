"""What has been traced and compiled for a program, which later runs of that program can use."""

import time
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias, TypeVar

from fedreg import tree
from fedreg.protocol import Tree, spec_of

T = TypeVar("T")
Kept: TypeAlias = dict[Hashable, tuple[Any, float, set[Hashable]]]
"""Each thing that was built, the seconds that it took, and the keys of what it built on the way."""


class Builds:
    """One run's view of them."""

    def __init__(self, kept: Kept) -> None:
        self._kept, self._used = kept, set[Hashable]()
        self.saved_s = 0.0
        """The seconds that other runs have spent on what this one trains with."""

    def once(
        self, name: Hashable, arguments: Tree, build: Callable[[], T], trains: bool = True
    ) -> T:
        """Return `build()`, or its earlier result for this name and arguments of these shapes.

        The name must hold all else that the result depends on, apart from the program. The result
        must not refer to an engine, or it would keep that run's data in memory.
        """
        key = name, repr(tree.map(spec_of, arguments))
        if key not in self._kept:
            started, before = time.perf_counter(), set(self._used)
            self._kept[key] = build(), time.perf_counter() - started, self._used - before
        elif trains and key not in self._used:
            self.saved_s += self._kept[key][1]
        built: T = self._kept[key][0]
        self._used |= {key, *self._kept[key][2]}
        return built
