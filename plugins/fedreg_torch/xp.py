"""The Python Array API on PyTorch, with 32-bit types and Python's numbers, as elsewhere."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat.torch as standard
import numpy as np
import torch

from fedreg import InputError, tree
from fedreg.protocol import Array, Tree
from fedreg_torch import autodiff

_NARROWED = {torch.float64: torch.float32, torch.int64: torch.int32}


class Namespace:
    """`xp` for one device. What isn't here is array-api-compat's."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        for name in "sqrt exp log sin cos tanh".split():
            setattr(self, name, self._of_floats(getattr(torch, name)))
        for name in "abs square round floor ceil isnan zeros_like ones_like".split():
            setattr(self, name, self._of_arrays(getattr(standard, name)))
        for name in "min max all any logical_not expand_dims reshape sort".split():
            setattr(self, name, self._of_arrays(getattr(standard, name)))
        for name in "mean std".split():
            setattr(self, name, self._of_floats(getattr(standard, name)))
        for name in "sum prod".split():
            setattr(self, name, self._narrowing(getattr(standard, name)))
        for name in "argmin argmax argsort".split():
            setattr(self, name, self._narrowing(_taking_booleans(getattr(standard, name))))
        for name in "logical_and logical_or".split():
            setattr(self, name, self._of_two(getattr(torch, name)))
        for name in "minimum maximum pow matmul".split():
            setattr(self, name, self._of_two(getattr(standard, name)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(standard, name):
            raise AttributeError(f"xp.{name} is not in the subset that every back end has")
        found = vars(self)[name] = getattr(standard, name)
        return found

    def asarray(self, value: Any, dtype: Any = None) -> Array:
        if isinstance(value, torch.Tensor):
            return value if dtype is None else self.astype(value, dtype)
        if isinstance(value, list | tuple) and any(map(torch.is_tensor, tree.leaves(value))):
            return self.asarray(self.stack(value), dtype)
        found = torch.from_numpy(np.array(value))
        return found.to(self.device, dtype or _NARROWED.get(found.dtype))

    def astype(self, x: Array, dtype: Any) -> Array:
        x = x if isinstance(x, torch.Tensor) else self.asarray(x)
        return x if x.dtype is dtype else x.to(dtype)

    def zeros(self, shape: int | Sequence[int], dtype: Any = torch.float32) -> Array:
        return torch.zeros(shape, dtype=dtype, device=self.device)

    def ones(self, shape: int | Sequence[int], dtype: Any = torch.float32) -> Array:
        return torch.ones(shape, dtype=dtype, device=self.device)

    def arange(self, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
        start, stop = (0, start) if stop is None else (start, stop)
        return _narrowed(torch.arange(start, stop, step, dtype=dtype, device=self.device))

    def sign(self, x: Array) -> Array:
        x = self.asarray(x)  # PyTorch's sign of NaN is 0, which would hide a divergence.
        return torch.where(x.isnan(), x, x.sign())

    def isfinite(self, x: Array) -> Array:
        x = self.asarray(x)  # PyTorch's own takes twice as many passes.
        return x.abs() < math.inf if x.is_floating_point() else x.isfinite()

    def where(self, condition: Array, one: Any, other: Any) -> Array:
        one, other = (x if isinstance(x, int | float) else self.asarray(x) for x in (one, other))
        return _narrowed(torch.where(self.astype(condition, torch.bool), one, other))

    def clip(self, x: Array, min: Any = None, max: Any = None) -> Array:
        x = x if min is None else self.maximum(x, min)
        return x if max is None else self.minimum(x, max)

    def take(self, x: Array, indices: Array, axis: int | None = None) -> Array:
        x, indices = self.asarray(x), self.asarray(indices)
        x, axis = (x.reshape(-1), 0) if axis is None else (x, axis % x.ndim)
        if indices.ndim == 1:
            return x.index_select(axis, indices)
        found = x.index_select(axis, indices.reshape(-1))
        return found.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))

    def stack(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return torch.stack([self.asarray(each) for each in arrays], axis)

    def concat(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return torch.cat([self.asarray(each) for each in arrays], axis)

    def tensordot(self, one: Array, other: Array, axes: Any = 2) -> Array:
        return standard.tensordot(self.asarray(one), self.asarray(other), axes=axes)

    def svd(self, x: Array) -> tuple[Array, ...]:
        spoilt = (x * 0).sum()  # PyTorch raises for a matrix that isn't finite. Others give NaN.
        return tuple(each + spoilt for each in torch.linalg.svd(x.nan_to_num(0, 0, 0), False))

    def vmap(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        def call(*stacked: Tree) -> Tree:
            try:
                return autodiff.vectorized(function, stacked)
            except (RuntimeError, InputError):  # Not every module can be vectorized.
                if autodiff.is_vectorizing.get():
                    raise
            return tree.by_rows(function, stacked, self.stack)

        return call

    def _of_arrays(self, function: Callable[..., Array]) -> Callable[..., Array]:
        return lambda x, *more, **how: function(self.asarray(x), *more, **how)

    def _of_floats(self, function: Callable[..., Array]) -> Callable[..., Array]:
        def call(x: Array, *more: Any, **how: Any) -> Array:
            x = self.asarray(x)
            return function(x if x.is_floating_point() else x.float(), *more, **how)

        return call

    def _narrowing(self, function: Callable[..., Array]) -> Callable[..., Array]:
        return lambda x, *more, **how: _narrowed(function(self.asarray(x), *more, **how))

    def _of_two(self, function: Callable[..., Array]) -> Callable[..., Array]:
        return lambda one, other: function(self._operand(one), self._operand(other))

    def _operand(self, value: Any) -> Array:
        return _constant(value, self) if isinstance(value, int | float) else self.asarray(value)


@functools.lru_cache(maxsize=1024, typed=True)
def _constant(value: float, xp: Namespace) -> Array:
    """A step has the same few each time, and a copy to a GPU would make the host wait."""
    return xp.asarray(value)


def _taking_booleans(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda x, **how: function(x.int() if x.dtype is torch.bool else x, **how)


def _narrowed(x: Array) -> Array:
    return x.to(_NARROWED[x.dtype]) if x.dtype in _NARROWED else x
