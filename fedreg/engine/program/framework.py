"""The few operations of a back end that a program needs."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from fedreg.protocol import Array, Noise, Tree


class Framework(Protocol):
    """What `Backend` is to a program, which must not know of engines. `Backend` describes each."""

    xp: Any
    draws_noise: bool

    def put(self, arrays: Tree) -> Tree: ...

    def add_rows(self, table: Array, rows: Array, values: Array) -> Array: ...

    def all_finite(self, arrays: Sequence[Array]) -> Array: ...

    def draw_noise(self, noise: Noise, key: Array) -> Array: ...

    def shapes(self, function: Callable[..., Tree], *arguments: Tree) -> Tree: ...
