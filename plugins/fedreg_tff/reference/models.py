"""A fedreg model as the models that TFF's own algorithms take."""

import collections
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import tensorflow as tf
import tensorflow_federated as tff

from fedreg import tree
from fedreg.protocol import Array, Context, Tensors
from fedreg_tf import graphs
from fedreg_tff.inputs import Batches, batch_of

START = "start/"
"""Before a local weight's name: where it starts. TFF has no other way to tell a client that."""
Loss = Callable[[Tensors, Any], Array]
_models = tff.learning.models


class _Output(NamedTuple):
    predictions: Array
    labels: Array
    num_examples: Array


def traced_loss(ctx: Context, weights: Tensors, element: Any) -> Loss:
    """Return the mean loss of a batch like `element`. It is traced now, as `computation` does."""

    def loss(weights: Tensors, element: Any) -> Array:
        starts = {name: element[START + name] for name in ctx.select(weights, "local")}
        batch = batch_of(Batches(element["x"], element["size"], element["seed"]))
        if "x" in batch and batch["x"].dtype == tf.uint8:
            batch["x"] = tf.cast(batch["x"], tf.float32) / 255
        weights = weights | {name: weights[name] + start for name, start in starts.items()}
        return ctx.model.forward(replace(ctx, round=element["round"]), weights, batch, True)[0]

    graph, _ = graphs.trace(loss, (weights, element))
    return lambda *arguments: graph(*map(tf.convert_to_tensor, tree.leaves(arguments)))[0]


class _Variables:
    """The weights as variables. A local one holds its change since the start of the round."""

    def __init__(self, ctx: Context, weights: Tensors, input_spec: Any, loss: Loss) -> None:
        self._ctx, self._input_spec = ctx, input_spec
        self._loss = tf.autograph.experimental.do_not_convert(loss)
        self._variables = {
            name: tf.Variable(lambda value=value: tf.zeros(value.shape, value.dtype))
            for name, value in sorted(weights.items())
        }

    @property
    def input_spec(self) -> Any:
        return self._input_spec


def _of(*kinds: str) -> Any:
    return property(lambda self: list(self._ctx.select(self._variables, *kinds).values()))


class Averaged(_Variables, _models.VariableModel):  # type: ignore[misc, name-defined]
    """For `build_weighted_fed_avg`."""

    trainable_variables, non_trainable_variables = _of("trainable"), _of("frozen")
    local_variables = property(lambda self: [self._sums])

    def __init__(self, ctx: Context, weights: Tensors, input_spec: Any, loss: Loss) -> None:
        super().__init__(ctx, weights, input_spec, loss)
        self._sums = tf.Variable(lambda: tf.zeros(2), trainable=False)

    def forward_pass(self, batch_input: Any, training: bool = True) -> Any:
        loss, size = self._loss(self._variables, batch_input), batch_input["size"]
        self._sums.assign_add(tf.cast(size, tf.float32) * tf.stack([loss, 1]))
        return _models.BatchOutput(loss, (), size)

    def predict_on_batch(self, x: Any, training: bool = True) -> Any:
        raise NotImplementedError("Training never asks for predictions alone.")

    def report_local_unfinalized_metrics(self) -> Any:
        return collections.OrderedDict(mean_loss=self._sums.read_value())

    def metric_finalizers(self) -> Any:
        return collections.OrderedDict(mean_loss=lambda sums: sums[0] / sums[1])

    def reset_metrics(self) -> None:
        self._sums.assign(tf.zeros(2))


class Reconstructed(_Variables, _models.ReconstructionModel):  # type: ignore[misc, name-defined]
    """For `build_fed_recon`. It predicts its own loss, which `predicted_loss` passes on."""

    global_trainable_variables, global_non_trainable_variables = _of("trainable"), _of("frozen")
    local_trainable_variables, local_non_trainable_variables = _of("local"), _of()

    def forward_pass(self, batch_input: Any, training: bool = True) -> Any:
        loss, size = self._loss(self._variables, batch_input), batch_input["size"]
        return _Output(tf.fill([size], loss), tf.zeros([size]), size)


def predicted_loss(y_true: Array, y_pred: Array) -> Array:
    """Return the loss that a `Reconstructed` model gave as each example's prediction."""
    return y_pred[0]


def loss_metrics() -> list[Any]:
    """Return the mean loss by example. TFF's own `loss` is the mean by batch."""
    return [tf.keras.metrics.MeanMetricWrapper(lambda y_true, y_pred: y_pred, name="mean_loss")]
