"""A strategy's attributes, or a client's state, as bytes that can be read without running code.

They are pickled, but no class or function is ever imported by its name. Each must be in a table of
those that plain data uses, and those that the user's own object has when it is new.
"""

import collections
import functools
import inspect
import io
import pickle
import random
import sys
import threading
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from flwr.common import Parameters

_OF_THE_PROCESS = io.IOBase, threading.Thread, type(threading.Lock()), type(threading.RLock())
_PROTOCOL = 4


class Keeper:
    """Saves and loads what some objects come to hold."""

    def __init__(self, *new: Any) -> None:
        """The objects in `new` stay themselves. What they hold now shows what they may hold."""
        self._table: dict[str, Any] = {}
        self._keys: dict[int, str] = {}
        for each in new:
            self._enter(each)
        classes = [
            value
            for each in new
            for value in vars(sys.modules.get(type(each).__module__, object)).values()
            if inspect.isclass(value) and value.__module__ == type(each).__module__
        ]
        self._dump([_plain_data(), classes, [vars(each) for each in new]], may_enter=True)

    def dumps(self, value: Any) -> bytes:
        """Return a value as bytes."""
        return self._dump(value, may_enter=False)

    def loads(self, content: bytes) -> Any:
        """Return the value again."""
        table = self._table

        class Reader(pickle.Unpickler):
            def persistent_load(self, key: str) -> Any:
                return table[key]

            def find_class(self, module: str, name: str) -> Any:
                raise ValueError(f"the saved state names {module}.{name}, so it isn't fedreg's")

        return Reader(io.BytesIO(content)).load()

    def _enter(self, value: Any) -> None:
        name = getattr(value, "__qualname__", type(value).__qualname__)
        key = next(
            k for n in range(len(self._table) + 1) if (k := f"{name} {n}") not in self._table
        )
        self._table[key], self._keys[id(value)] = value, key

    def _dump(self, value: Any, may_enter: bool) -> bytes:
        keys, enter, torch = self._keys, self._enter, sys.modules.get("torch")

        class Writer(pickle.Pickler):
            def persistent_id(self, value: Any) -> str | None:
                if id(value) not in keys and _is_code(value):
                    if not may_enter:
                        raise ValueError(f"it keeps {value!r}, which no checkpoint can hold")
                    enter(value)
                return keys.get(id(value))

            def reducer_override(self, value: Any) -> Any:
                if torch and isinstance(value, torch.Tensor):  # Its own way is a pickle within.
                    is_parameter = isinstance(value, torch.nn.Parameter)
                    array, device = value.detach().cpu().numpy(), str(value.device)
                    return _tensor, (array, device, is_parameter, value.requires_grad)
                return NotImplemented

        content = io.BytesIO()
        Writer(content, _PROTOCOL).dump(value)
        return content.getvalue()


def _is_code(value: Any) -> bool:
    is_defined = inspect.isclass(value) or inspect.isroutine(value) or inspect.ismodule(value)
    return is_defined or isinstance(value, _OF_THE_PROCESS)


def _tensor(array: Any, device: str, is_parameter: bool, requires_grad: bool) -> Any:
    import torch

    tensor = torch.tensor(array, device=device)
    return torch.nn.Parameter(tensor, requires_grad) if is_parameter else tensor


@functools.cache
def _plain_data() -> list[Any]:
    """Return one of each kind."""
    records = ArrayRecord([np.zeros(1)]), ConfigRecord(), MetricRecord(), Parameters([], "")
    containers = collections.OrderedDict, collections.Counter, collections.deque
    return [
        [RecordDict(), *records],
        [np.zeros(1), np.float32(0), np.random.default_rng(0), random.Random(0), _tensor],
        [collections.defaultdict, *containers, dict, list, set, int, float, range],
    ]
