"""A Keras 3 model as a pure function of named weights."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import Array, DataSpec, Kind, Tensors
from fedreg_standard.adopted import Network, Pass, probe_inputs
from fedreg_tf.keras_names import named_weights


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
        x = probe_inputs(self.input_shape)
        self.probe(x)  # Builds it, if it isn't yet.
        with _Recording() as scope:
            model(x, training=True)
        self._variables = named_weights(model)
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

    def __call__(self, weights: Tensors, x: Array, seed: Array | None) -> Pass:
        values = [(variable, weights[name]) for name, variable in self._variables.items()]
        training = seed is not None
        if training and self._seeds:
            shape = len(self._seeds), 2
            drawn = tf.random.stateless_uniform(shape, seed, 0, 2**30, tf.int32)
            values += zip(self._seeds, tf.unstack(drawn), strict=True)
        values = [(variable, tf.cast(value, variable.dtype)) for variable, value in values]
        with keras.StatelessScope(values, collect_losses=True) as scope:
            outputs = self._outputs(x, training)
            losses = self._model.losses if training else []
        statistics = {
            name: scope.get_current_value(variable)
            for name, variable in self._variables.items()
            if self.kinds[name] == "statistic"
        }
        penalty = sum((tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in losses), 0.0)
        return Pass(outputs, statistics, penalty)

    def probe(self, x: NDArray[Any]) -> Any:
        return self._outputs(tf.constant(x), False)

    def _outputs(self, x: Array, training: bool) -> Any:
        outputs = self._model(x, training=training)
        # Keras keeps the input of a last softmax or sigmoid here, for its own losses.
        return getattr(outputs, "_keras_logits", outputs)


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
