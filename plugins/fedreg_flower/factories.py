"""A user's function that makes a strategy or a client. Its arguments become a part's options."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar

from fedreg import InputError
from fedreg.protocol import with_options


class Made:
    """The base of the parts that have such a function."""

    factory: ClassVar[Callable[..., Any]]
    arguments: ClassVar[Mapping[str, Any]]
    """Those that are not given by position, with their defaults."""
    keys: ClassVar[Collection[str]]
    """Those of `config`, as the user wrote them."""

    def made(self, *given: Any, **known: Any) -> Any:
        """Call the function with its options, and with those of `known` that it has."""
        values = {name: getattr(self, name, None) for name in self.arguments if _is_option(name)}
        values = {name: _plain(value) for name, value in values.items() if value is not None}
        values |= {name: value for name, value in known.items() if name in self.arguments}
        for name, default in self.arguments.items():
            if default is inspect.Parameter.empty and name not in values:
                raise ValueError(f"it needs the argument {name!r}. Give it a default, or --set it")
        return type(self).factory(*given, **values)

    def configured(self) -> dict[str, Any]:
        """Return `config`, with the values of this run."""
        return {key: _plain(getattr(self, _option_for(key))) for key in self.keys}


def part_of(
    base: Any,
    name: str,
    factory: Callable[..., Any],
    config: Mapping[str, Any],
    positional: int,
    **defaults: Any,
) -> Any:
    """Return the subclass of `base` that has a function, which gets so many `positional` values."""
    parameters = list(inspect.signature(factory).parameters.values())
    if len(parameters) < positional:
        raise InputError(f"The client of {name} needs an argument, for the client's rows.")
    arguments = {
        each.name: each.default
        for each in parameters[positional:]
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    }
    for key, value in config.items():
        if not isinstance(value, bool | int | float | str) or not _option_for(key).isidentifier():
            raise InputError(f"config of {name} maps names to numbers or text, unlike {key!r}.")
    defaults |= {key: value for key, value in arguments.items() if _is_option(key)}
    defaults |= {_option_for(key): value for key, value in config.items()}
    members = {"factory": staticmethod(factory), "arguments": arguments, "keys": tuple(config)}
    declared = with_options(base, name, defaults)
    # As the user's own part, it is made anew for each run.
    module = getattr(factory, "__module__", "__main__")
    return type(name, (declared,), {**members, "__doc__": base.__doc__, "__module__": module})


def _is_option(argument: str) -> bool:
    return argument not in ("context", "initial_parameters") and not argument.endswith("_fn")


def _option_for(key: str) -> str:
    return re.sub(r"[-.]", "_", str(key))


def _plain(value: Any) -> Any:
    """An option that differs by client is an array of float32."""
    if not hasattr(value, "shape"):
        return value
    return int(value) if float(value).is_integer() else float(str(value))
