"""A Keras 3 model as a pure function of named weights."""

import collections
import contextlib
import functools
import math
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import Array, DataSpec, Kind, Tensors
from fedreg_standard.models.own_network import Layer, Network, Pass


class _Recording(keras.StatelessScope):  # type: ignore[misc]
    """Notes which variables are assigned."""

    def __init__(self) -> None:
        super().__init__()
        self.assigned: dict[int, Any] = {}

    def add_update(self, update: tuple[Any, Array]) -> None:
        self.assigned[id(update[0])] = update[0]
        super().add_update(update)


class KerasNetwork(Network):
    def __init__(self, model: Any, data: DataSpec) -> None:
        if keras.backend.backend() != "tensorflow":
            raise InputError(
                "The tf back end needs Keras to run on it: set KERAS_BACKEND=tensorflow."
            )
        self._model, self.input_shape = model, _input_shape(model, data)
        self.vocab_size = data.vocab_size
        x = self.probe_inputs()
        self._outputs(tf.constant(x), False)  # Builds it, if it isn't yet.
        self._looks_up = any(isinstance(each, keras.layers.Embedding) for each in self._layers())
        with _Recording() as scope:
            model(x, training=True)
        self._variables = _named_weights(model)
        self.weights = {name: np.array(each.numpy()) for name, each in self._variables.items()}
        trainable = {id(variable) for variable in model.trainable_weights}
        kinds: dict[str, Kind] = {}
        for name, variable in self._variables.items():
            if variable.constraint is not None:
                raise InputError(f"{name} has a Keras constraint, which only Keras's fit applies.")
            is_assigned = scope.assigned.pop(id(variable), None) is not None
            if is_assigned and id(variable) in trainable:
                raise InputError(
                    f"The model's call assigns to {name}, but only gradients may move it."
                )
            other: Kind = "statistic" if is_assigned else "frozen"
            kinds[name] = "trainable" if id(variable) in trainable else other
        self.kinds = kinds
        # Dropout keeps its seed in a variable, which would give every client the same masks.
        self._seeds = [v for v in scope.assigned.values() if v.name == "seed_generator_state"]

    def __call__(
        self, weights: Tensors, x: Array, seed: Array | None, tap: Hashable = None
    ) -> Pass:
        values = [(variable, weights[name]) for name, variable in self._variables.items()]
        training = seed is not None
        if training and self._seeds:
            shape = len(self._seeds), 2
            drawn = tf.random.stateless_uniform(shape, seed, 0, 2**30, tf.int32)
            values += zip(self._seeds, tf.unstack(drawn), strict=True)
        values = [(variable, tf.cast(value, variable.dtype)) for variable, value in values]
        tapped = [] if tap is None else [each for each in self._layers() if id(each) == tap]
        with keras.StatelessScope(values, collect_losses=True) as scope, _calls(tapped) as calls:
            outputs = self._outputs(tf.convert_to_tensor(x), training)
            losses = self._model.losses if training else []
        statistics = {
            name: scope.get_current_value(variable)
            for name, variable in self._variables.items()
            if self.kinds[name] == "statistic"
        }
        penalty = sum((tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in losses), 0.0)
        return Pass(outputs, statistics, penalty, calls[-1][1] if calls else None)

    def eagerly(self) -> Any:
        return tf.init_scope()

    def layers(self) -> list[Layer]:
        with self.eagerly(), keras.StatelessScope(), _calls(self._layers()) as calls:
            self.probe(self.probe_inputs())
        names = {id(variable): name for name, variable in self._variables.items()}
        return [
            Layer(
                id(layer),
                [names[id(each)] for each in _own_variables(layer)],
                isinstance(layer, keras.layers.BatchNormalization),
            )
            for layer, _ in calls
        ]

    def probe(self, x: NDArray[Any]) -> Any:
        # On a GPU, an index that is out of range would read zeros.
        with tf.device("CPU") if self._looks_up else contextlib.nullcontext():
            return self._outputs(tf.constant(x), False)

    def looks_up(self) -> bool:
        return self._looks_up

    def _layers(self) -> list[Any]:
        return list(self._model._flatten_layers())

    def _outputs(self, x: Array, training: bool) -> Any:
        outputs = self._model(x, training=training)
        # Keras keeps the input of a last softmax or sigmoid here, for its own losses.
        return getattr(outputs, "_keras_logits", outputs)


@contextlib.contextmanager
def _calls(layers: Sequence[Any]) -> Iterator[list[tuple[Any, Any]]]:
    """Yield a list that gets each call of some layers meanwhile, with its first argument."""
    calls: list[tuple[Any, Any]] = []

    def watched(layer: Any, call: Any, *arguments: Any, **keywords: Any) -> Any:
        calls.append((layer, next(iter((*arguments, *keywords.values())), None)))
        return call(*arguments, **keywords)

    with contextlib.ExitStack() as stack:
        for layer in layers:
            watching = functools.partial(watched, layer, layer.call)
            # Past Keras's own setter, which would track what it is given.
            stack.callback(vars(layer).__setitem__, "call", layer.call)
            vars(layer)["call"] = watching
        yield calls


def _input_shape(model: Any, data: DataSpec) -> tuple[int, ...]:
    """Return the data's shape as the model declares it: with or without a channel axis, or flat."""
    declared = getattr(model, "input_shape", None)
    if declared is None:
        return data.image_shape
    if not isinstance(declared, tuple):
        raise InputError("The Keras model must have a single input.")
    for shape in (data.image_shape, data.input_shape, (math.prod(data.input_shape),)):
        pairs = zip(declared[1:], shape, strict=False)
        if len(declared) == len(shape) + 1 and all(want in (None, size) for want, size in pairs):
            return shape
    raise InputError(
        f"The Keras model takes inputs of the shape {declared[1:]}, but an example has "
        f"{data.input_shape}. Its function can take the arguments input_shape and classes; "
        "for fedreg check, use --set input_shape=28x28 --set classes=10."
    )


def _named_weights(model: Any) -> dict[str, Any]:
    """Return the model's variables under names such as `dense0/kernel`, alike in every build.

    Keras numbers layers across all the models of a process. Here they count within their parent.
    """
    named: dict[str, Any] = {}
    seen = set()
    for name, variable in _walk(model, ""):
        if id(variable) not in seen:
            seen.add(id(variable))
            while name in named:
                name += "_"
            named[name] = variable
    return named


def _walk(layer: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    children = layer._flatten_layers(include_self=False, recursive=False)
    own = _own_variables(layer)
    for name, variable in zip(_renumbered(own), own, strict=True):
        yield prefix + name, variable
    for name, child in zip(_renumbered(children), children, strict=True):
        yield from _walk(child, f"{prefix}{name}/")


def _own_variables(layer: Any) -> list[Any]:
    children = layer._flatten_layers(include_self=False, recursive=False)
    theirs = {id(variable) for child in children for variable in child.weights}
    return [variable for variable in layer.weights if id(variable) not in theirs]


def _renumbered(objects: Sequence[Any]) -> Iterator[str]:
    """Keep the names that the user gave, and count afresh those that Keras made from a class's."""
    counts: collections.Counter[str] = collections.Counter()
    for each in objects:
        letters = re.sub(r"[\W_]", "", type(each).__name__).lower()
        stems = (each.name, re.sub(r"_\d+$", "", each.name))
        if stem := next((stem for stem in stems if stem.replace("_", "") == letters), None):
            yield f"{stem}{counts[stem]}"
            counts[stem] += 1
        else:
            yield each.name
