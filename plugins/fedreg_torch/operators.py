"""Making tensors' operators mean what they do on the other back ends, whose arrays never change.

There, `w -= step` makes a new array. In PyTorch it would overwrite `w`, which may be the server's
weights, and so spoil every later client without an error.
"""

import contextlib
import contextvars
import dis
import operator
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fedreg.protocol import Array, Tree

_IN_PLACE = {
    "add_": operator.add,
    "sub_": operator.sub,
    "mul_": operator.mul,
    "div_": operator.truediv,
    "pow_": operator.pow,
    "floor_divide_": operator.floordiv,
    "remainder_": operator.mod,
    "__iand__": operator.and_,
    "__ior__": operator.or_,
    "__ixor__": operator.xor,
}
_is_native = contextvars.ContextVar("is_native", default=False)


class Portable(TorchFunctionMode):  # type: ignore[misc]
    """In its block, `+=` and its like make new tensors, a slice may run backward, and NumPy can
    read a tensor on any device.
    """

    was_needed = False

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        name = "" if _is_native.get() else getattr(function, "__name__", "")
        if name in _IN_PLACE and _is_operator(sys._getframe(1)):
            function = _IN_PLACE[name]
        elif name == "__getitem__" and any(map(_runs_backward, _as_tuple(arguments[1]))):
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
    token = _is_native.set(True)
    try:
        yield
    finally:
        _is_native.reset(token)


def _is_operator(frame: FrameType) -> bool:
    """PyTorch reports `x += y` as `x.add_(y)`, which must go on changing `x`."""
    while frame.f_back and frame.f_globals.get("__name__") in ("torch.overrides", "torch._tensor"):
        frame = frame.f_back
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "BINARY_OP"


def _as_tuple(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def _runs_backward(index: Any) -> bool:
    return isinstance(index, slice) and isinstance(index.step, int) and index.step < 0


def _sliced(x: Array, index: Any) -> Array:
    pieces, axis = list(_as_tuple(index)), 0
    named = sum(each is not None and each is not Ellipsis for each in pieces)
    for place, piece in enumerate(pieces):
        if _runs_backward(piece):
            last = x.shape[axis] - 1
            start, stop, step = piece.indices(x.shape[axis])
            x, pieces[place] = torch.flip(x, (axis,)), slice(last - start, last - stop, -step)
        axis += x.ndim - named if piece is Ellipsis else piece is not None
    return x[tuple(pieces)]
