"""A user's loss or training loop in a framework's own terms, for a back end to adopt."""

import ast
import contextlib
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

from fedreg.errors import InputError
from fedreg.protocol import Context, HostClient, Loss, option
from fedreg.protocol.options import options_of
from fedreg.protocol.roles import ROLES

Deferred = Callable[[], Any]
"""Returns what the user wrote. For a file, that may run the file."""
KNOWN = ("device", "round", "client")
"""The arguments of a loop that are no options."""


class LossFunction(Loss):
    """A PyTorch function or module, `loss(outputs, labels)`."""

    function: ClassVar[Deferred]


class LoopFunction(HostClient):
    """An ordinary PyTorch loop, `train(model, loader)`. Its further arguments are its options."""

    batch_size: int | Literal["all"] = option(
        20, "Examples in each of the loader's batches.", at_least=1, by_client=True
    )
    weighting: Literal["examples", "uniform"] = option(
        "examples", "A client's weight: the number of its rows, or 1."
    )

    function: ClassVar[Deferred]

    def weighs_equally(self) -> bool:
        return self.weighting == "uniform"

    def calls(self, ctx: Context, function: Any, known: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Return the keywords of each of a round's calls. Without `epochs`, each is one pass."""
        given = {name: self.value(name) for name in options_of(type(self))}
        given |= {"round": int(ctx.round), "client": int(ctx.client.index), **known}
        keywords = {}
        for each in _further(function):
            if given.get(each.name) is not None:
                keywords[each.name] = given[each.name]
            elif each.default is each.empty:
                raise InputError(
                    f"The loop {type(self).__name__} needs the argument {each.name!r}. Give it a "
                    f"default, or make it inside the loop. A number can also come from --set."
                )
        return [keywords] * (1 if "epochs" in keywords else given["epochs"] or 1)

    def value(self, name: str) -> Any:
        """Return an option as Python's own, though one that differs by client is an array."""
        if not hasattr(value := getattr(self, name), "shape"):
            return value
        return options_of(type(self))[name].parse(float(value)) if math.isfinite(value) else None


def loss_of(name: str, function: Deferred) -> type[LossFunction]:
    """Return the part that stands for what `function` will return."""
    return type(name, (LossFunction,), {"function": staticmethod(function)})


def loop_of(name: str, function: Deferred, defaults: Mapping[str, Any]) -> type[LoopFunction]:
    """Likewise for a loop, with the `defaults` of its further arguments. None is an unknown one."""
    inherited = options_of(LoopFunction)
    defaults = {
        key: value if isinstance(value, bool | int | float | str) else None
        for key, value in defaults.items()
        if key in inherited or not (key in (*KNOWN, *ROLES) or hasattr(LoopFunction, key))
    }
    types: dict[str, Any] = {
        key: {bool: bool, str: str, float: float, int: int | float}.get(
            type(value), bool | int | float | str | None
        )
        for key, value in defaults.items()
        if key not in inherited
    }
    members = {
        key: option(None, f"An argument of {name}.", by_client=type(defaults[key]) in (int, float))
        for key in types
    }
    base = type(
        name, (LoopFunction,), {**members, "__annotations__": types, "__module__": __name__}
    )
    # Assigned in a subclass, its own defaults outrank a task's.
    own = {k: v for k, v in defaults.items() if v is not None or k == "epochs"}
    return type(name, (base,), {"epochs": 1, **own, "function": staticmethod(function)})


def defaults_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the defaults of a loop's further arguments."""
    return {each.name: each.default for each in _further(function)}


def defaults_in(source: str, name: str) -> dict[str, Any]:
    """Return those of a function in a file's text, which needn't be run for that."""
    found: dict[str, Any] = {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef) and node.name == name:
            declared = node.args
            names = [*declared.posonlyargs, *declared.args]
            values = [*[None] * (len(names) - len(declared.defaults)), *declared.defaults]
            pairs = zip([*names, *declared.kwonlyargs], values + declared.kw_defaults, strict=True)
            found = {each.arg: _literal(value) for each, value in list(pairs)[2:]}
    return found


def _literal(node: Any) -> Any:
    with contextlib.suppress(ValueError, TypeError):
        return ast.literal_eval(node)
    return None


def _further(function: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = list(inspect.signature(function).parameters.values())[2:]
    return [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
