"""A user's loss or training loop in a framework's own terms, for a back end to adopt."""

import ast
import contextlib
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

from fedreg.errors import InputError
from fedreg.protocol import Context, HostClient, Loss, option
from fedreg.protocol.options import options_of, with_options
from fedreg.protocol.roles import ROLES

Deferred = Callable[[], Any]
"""Returns what the user wrote. For a file, that may run the file."""
BATCH_SIZE = 20
KNOWN = ("device", "round", "client")
"""The arguments of a loop that are no options."""


class LossFunction(Loss):
    """A PyTorch function or module, `loss(outputs, labels)`."""

    function: ClassVar[Deferred]


class LoopFunction(HostClient):
    """An ordinary PyTorch loop, `train(model, loader)`. Its further arguments are its options."""

    batch_size: int | Literal["all"] | None = option(
        BATCH_SIZE, "Examples in each of the loader's batches.", at_least=1, by_client=True
    )
    weighting: Literal["examples", "uniform"] = option(
        "examples", "A client's weight: the number of its rows, or 1."
    )

    function: ClassVar[Deferred]

    def weighs_equally(self) -> bool:
        return self.weighting == "uniform"

    def calls(
        self, ctx: Context, function: Any, rows: int, device: Any
    ) -> tuple[int, list[dict[str, Any]]]:
        """Return the size of a batch, and the keywords of each of a round's calls.

        An option that is None leaves the function its own default.
        """
        given = {name: self._value(name) for name in options_of(type(self))}
        given |= {"round": int(ctx.round), "client": int(ctx.client.index), "device": device}
        given = {
            k: rows if (k, v) == ("batch_size", "all") else v
            for k, v in given.items()
            if v is not None
        }
        own = defaults_of(function)
        usual = {"epochs": 1, "batch_size": BATCH_SIZE}
        values = usual | {k: v for k, v in own.items() if v is not inspect.Parameter.empty} | given
        for name in (name for name in own if name not in values):
            raise InputError(
                f"The loop {type(self).__name__} needs the argument {name!r}. Give it a "
                f"default, or make it inside the loop. A number can also come from --set."
            )
        keywords = {name: values[name] for name in own}
        return values["batch_size"] or BATCH_SIZE, [keywords] * (
            1 if "epochs" in own else values["epochs"]
        )

    def takes_round(self, function: Any) -> bool:
        """Return whether what it does may change from round to round."""
        return "round" in defaults_of(function)

    def _value(self, name: str) -> Any:
        """Return an option as Python's own, though one that differs by client is an array."""
        if not hasattr(value := getattr(self, name), "shape"):
            return value
        if math.isfinite(value):
            return options_of(type(self))[name].parse(float(value))
        return "all" if name == "batch_size" and type(self).batch_size else None


def loss_of(name: str, function: Deferred) -> type[LossFunction]:
    """Return the part that stands for what `function` will return."""
    return type(name, (LossFunction,), {"function": staticmethod(function)})


def loop_of(name: str, function: Deferred, defaults: Mapping[str, Any]) -> type[LoopFunction]:
    """Likewise for a loop, with the `defaults` of its further arguments. None is an unknown one."""
    defaults = {key: value for key, value in defaults.items() if key not in (*KNOWN, *ROLES)}
    base = with_options(LoopFunction, name, {"epochs": 1, **defaults})
    return type(name, (base,), {"function": staticmethod(function)})


def defaults_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the defaults of a loop's further arguments."""
    return {each.name: each.default for each in _further(function)}


def defaults_in(source: str, name: str) -> dict[str, Any]:
    """Return those of a function in a file's text, which needn't be run for that."""
    found: dict[str, Any] = dict.fromkeys(["epochs", "batch_size"])  # If it is defined elsewhere.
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
