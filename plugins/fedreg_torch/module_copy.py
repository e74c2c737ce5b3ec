"""A thread's own copy of a module, into which any weights can be put for one call."""

import contextlib
import copy
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from fedreg.protocol import Array, Tensors


class ModuleCopy:
    """A module, and the places in it of each weight."""

    def __init__(self, module: Any, weights: Collection[str], tied: Mapping[str, str]) -> None:
        self._module, self._names = module, (weights, tied)
        self._is_training: bool | None = None
        self._places: dict[str, list[tuple[dict[str, Array], str]]] = {}
        for name in (*weights, *tied):
            path, _, key = name.rpartition(".")
            owner = module.get_submodule(path)
            holder = owner._parameters if key in owner._parameters else owner._buffers
            self._places.setdefault(tied.get(name, name), []).append((holder, key))

    def copied(self) -> "ModuleCopy":
        """Return a copy that shares the tensors."""
        held = (*self._module.parameters(), *self._module.buffers())
        return ModuleCopy(
            copy.deepcopy(self._module, {id(each): each for each in held}), *self._names
        )

    def in_mode(self, is_training: bool) -> Any:
        """Return the module, in the mode for training or for scoring."""
        if is_training != self._is_training:
            self._module.train(is_training)
            self._is_training = is_training
        return self._module

    def current(self, name: str) -> Array:
        """Return what the module holds as a weight now."""
        holder, key = self._places[name][0]
        return holder[key]

    @contextlib.contextmanager
    def holding(self, weights: Tensors) -> Iterator[None]:
        """Put some weights in place of the module's own, for a block."""
        before = {name: self.current(name) for name in self._places}
        try:
            for name, own in before.items():
                given = weights[name]
                self._set(name, given if given.dtype is own.dtype else given.to(own.dtype))
            yield
        finally:
            for name, own in before.items():
                self._set(name, own)

    def _set(self, name: str, value: Array) -> None:
        for holder, key in self._places[name]:
            holder[key] = value
