"""Making tensors' operators mean what they do on the other back ends, whose arrays never change.

There, `w -= step` makes a new array. In PyTorch it would overwrite `w`, which may be the server's
weights, and so spoil every later client without an error.
"""

import contextlib
import contextvars
import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

import torch
from torch.overrides import TorchFunctionMode, has_torch_function

from fedreg.protocol import Array, Tree

_mode = contextvars.ContextVar["Portable | None"]("mode", default=None)


def _intercept(name: str) -> None:
    """Make an operator such as `+=` give a new tensor under `Portable`, and only there.

    The mode can't do it: PyTorch reports `x += y` as `x.add_(y)`, which must go on changing `x`.
    """
    in_place, out_of_place = getattr(torch.Tensor, f"__i{name}__"), getattr(operator, f"__{name}__")

    def assign(x: Array, y: Any) -> Array:
        # PyTorch suspends a mode within its own functions, such as a backward pass.
        if (mode := _mode.get()) and has_torch_function((x,)):
            mode.was_needed = True
            return out_of_place(x, y)
        return in_place(x, y)

    setattr(torch.Tensor, f"__i{name}__", assign)


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():
    _intercept(_name)


class Portable(TorchFunctionMode):  # type: ignore[misc]
    """In its block, `+=` and its like make new tensors, a slice may run backward, and NumPy can
    read a tensor on any device.
    """

    was_needed = False

    def __enter__(self) -> Self:
        self._token = _mode.set(self)
        super().__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        _mode.reset(self._token)

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "") if _mode.get() else ""
        if name == "__getitem__" and any(map(_runs_backward, _as_tuple(arguments[1]))):
            function = _sliced
        elif name == "__array__":
            arguments = arguments[0].cpu(), *arguments[1:]
        else:
            return function(*arguments, **keywords or {})
        self.was_needed = True
        return function(*arguments, **keywords or {})


def portable(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Return a function that runs under `Portable`, unless its first call shows no need for that.

    A part can't branch on a value, so its later calls do the same. The mode slows every operation.
    """
    is_needed = True

    def call(*arguments: Tree) -> Tree:
        nonlocal is_needed
        if not is_needed:
            return function(*arguments)
        with Portable() as mode:
            result = function(*arguments)
        is_needed = mode.was_needed
        return result

    return call


@contextlib.contextmanager
def natively() -> Iterator[None]:
    """Leave PyTorch's operators as they are, for a block that runs a user's module."""
    token = _mode.set(None)
    try:
        yield
    finally:
        _mode.reset(token)


def _as_tuple(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def _runs_backward(index: Any) -> bool:
    return isinstance(index, slice) and isinstance(index.step, int) and index.step < 0


def _sliced(x: Array, index: Any) -> Array:
    pieces, axis = list(_as_tuple(index)), 0
    named = sum(piece is not None and piece is not Ellipsis for piece in pieces)
    for place, piece in enumerate(pieces):
        if _runs_backward(piece):
            last = x.shape[axis] - 1
            start, stop, step = piece.indices(x.shape[axis])
            x, pieces[place] = torch.flip(x, (axis,)), slice(last - start, last - stop, -step)
        axis += x.ndim - named if piece is Ellipsis else piece is not None
    return x[tuple(pieces)]
