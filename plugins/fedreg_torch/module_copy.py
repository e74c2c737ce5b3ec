"""Copies of a module, into which any weights can be put."""

import contextlib
import copy
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch

from fedreg.protocol import Array, Tensors


class ModuleCopy:
    """A thread's copy of a module, into which any weights can be put for one call."""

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
        module = self._module
        shared = {id(each): each for each in (*module.parameters(), *module.buffers())}
        # What a pass has left behind, as weight norm does, can't be copied with its gradient.
        held = [value for each in module.modules() for value in vars(each).values()]
        shared |= {id(t): t.detach() for t in held if isinstance(t, torch.Tensor) and not t.is_leaf}
        # Most of the time would go to each layer's dozen empty tables of hooks.
        shared |= {id(v): type(v)() for v in held if type(v) in (OrderedDict, dict, set) and not v}
        return ModuleCopy(copy.deepcopy(module, shared), *self._names)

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
            for name, original in before.items():
                given = weights[name]
                given = given if given.dtype is original.dtype else given.to(original.dtype)
                self._set(name, given)
            yield
        finally:
            for name, original in before.items():
                self._set(name, original)

    def _set(self, name: str, value: Array) -> None:
        for holder, key in self._places[name]:
            holder[key] = value
