"""A user's function that makes a model in a framework's own terms, for a back end to adopt."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from fedreg.engine.backend import Backend, Guest
from fedreg.errors import BelongsElsewhere, InputError, NotOnBackend
from fedreg.protocol import DataSpec, Model
from fedreg.streams import Purpose, Streams, globally_seeded

ARGUMENTS = ("input_shape", "classes", "num_classes", "vocab_size", "backend", "seed")


class ModelFunction(Model):
    """A function that returns a Keras model, a Flax module or a PyTorch module."""

    task_kinds = ("classification", "regression")
    function: ClassVar[Callable[[], Callable[..., Any]]]
    """Returns it. For a file, that runs the file."""

    def build(self, label: str, backend: Backend, name: str, data: DataSpec, seed: int) -> Model:
        """Call the function, and return its result as a model of the back end `name`."""
        return self.make(backend, name, data, seed).adopted(label, backend, name, data)

    def make(self, backend: Backend, name: str, data: DataSpec, seed: int) -> "Made":
        """Call the function. Only its result shows which framework's habits it expects."""
        seed = int(Streams(seed).at(Purpose.WEIGHTS).integers(2**31))

        def call(channels_first: bool) -> Made:
            shape = data.image_shape
            shape = (shape[2], *shape[:2]) if channels_first and len(shape) == 3 else shape
            values = shape, data.outputs, data.outputs, data.vocab_size or None, name, seed
            given = {k: v for k, v in zip(ARGUMENTS, values, strict=True) if v is not None}
            with globally_seeded(seed), backend.seeded(seed):
                make = type(self).function()
            # Again, since a script may set a seed of its own, which would make all seeds alike.
            with globally_seeded(seed), backend.seeded(seed):
                arguments = {k: v for k, v in given.items() if k in _wanted(make)}
                if (network := make(**arguments)) is None:
                    raise TypeError("it returned None, not a model")
            return Made(network, backend.guest(network), seed, "seed" in arguments, make.__module__)

        own = backend.has_channels_first
        try:
            made = call(own)
        except Exception as error:
            if len(data.image_shape) != 3 or type(backend).guest is Backend.guest:
                raise
            try:
                made = call(not own)
            except Exception as other:
                if str(other) != str(error):
                    both = f"{error} (and with the channels of input_shape first: {other})"
                    raise ValueError(both) from other
                raise
            if not made.guest:
                raise
        # The first call may have imported the guest's framework, which could then not be seeded.
        return call(made.guest.has_channels_first) if made.guest else made


class Made(NamedTuple):
    """What a user's function has returned."""

    network: Any
    guest: Guest | None
    seed: int
    got_seed: bool
    module: str
    """The function's."""

    def adopted(self, label: str, backend: Backend, name: str, data: DataSpec) -> Model:
        """Return it as a model of the back end `name`."""
        network, label = self.network, label[0].upper() + label[1:]
        if isinstance(network, Model):
            return network
        try:
            # A lazy layer draws only now.
            with globally_seeded(self.seed), backend.seeded(self.seed):
                model = backend.adopt(network, data, self.seed, self.got_seed)
        except NotOnBackend as error:
            if not self.guest:
                raise
            reason = f"{label} runs on {self.guest.home}, and not on {name}, since {error}."
            raise BelongsElsewhere(reason, self.guest.home) from error
        if model is None:
            kind = next((k for k in type(network).__mro__ if k.__module__ != self.module), object)
            raise NotOnBackend(
                f"{label} is a {kind.__name__} of {kind.__module__.partition('.')[0]}, which the "
                f"{name} back end can't run. Choose that library's back end with -b."
            )
        return model


def model_of(make: Callable[..., Any]) -> type[ModelFunction]:
    """Return the part that stands for a function."""
    _wanted(make)
    return deferred(getattr(make, "__name__", "function"), lambda: make, inspect.getdoc(make))


def deferred(
    name: str, function: Callable[[], Callable[..., Any]], about: str | None = None
) -> type[ModelFunction]:
    """Return the part that stands for what `function` will return."""
    return type(name, (ModelFunction,), {"function": staticmethod(function), "__doc__": about})


def _wanted(make: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(make).parameters.values()
    for each in parameters:
        is_needed = each.default is each.empty and each.kind not in (
            each.VAR_KEYWORD,
            each.VAR_POSITIONAL,
        )
        if is_needed and each.name not in ARGUMENTS:
            raise InputError(
                f"{getattr(make, '__name__', make)} needs the argument {each.name!r}, but a "
                f"function that makes a model can get only {', '.join(ARGUMENTS)}. A loop or a "
                "loss is set as client_update or loss, and any other part is a class."
            )
    return [each.name for each in parameters]
