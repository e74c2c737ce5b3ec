"""Models: named weights, and a function of them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.errors import InputError
from fedreg.protocol.context import Context
from fedreg.protocol.dataset import DataSpec
from fedreg.protocol.options import option
from fedreg.protocol.parts import RunPart
from fedreg.protocol.records import Array, Kind, Mean, Tensors
from fedreg.protocol.task import SUPERVISED, TaskKind

GROUP, HEAD, BATCH_NORM = "@", "head", "batch-norm"
"""In the option `local`, the sign before a group of weights, and the groups that a model names."""
LOSS_WEIGHT = "fedreg/loss_weight"
"""Under `class_weight`, the column of a training batch by which each example's loss is weighed."""
LOGIT_SHIFT = "fedreg/logit_shift"
"""An entry that a step may add to its batch: a number for each class, added before the loss."""
LOG_PERPLEXITY = "fedreg/log_perplexity"


class Forward(NamedTuple):
    """What a forward pass gives beside its loss."""

    statistics: Tensors
    """The new value of each statistic, such as batch norm's."""
    metrics: dict[str, Mean]
    """The loss and the other metrics of the batch."""


class Adapter(NamedTuple):
    """Two thin matrices whose product, `scale * up @ down`, is added to a layer's own."""

    base: str | None
    """The name of the layer's own matrix. None if another layer is tied to that."""
    down: str
    """That of the (rank, inputs) factor, which LoRA calls A."""
    up: str
    """That of the (outputs, rank) factor, which LoRA calls B."""
    rank: int
    """The length of the axis that the two factors share."""
    scale: float
    """The factor of their product."""
    is_transposed: bool = False
    """Whether the layer's own matrix is (inputs, outputs)."""


class LinearHead(NamedTuple):
    """A last layer whose outputs are `features @ matrix + bias`."""

    matrix: str
    """The name of its matrix."""
    bias: str | None
    """That of its bias, if it has one."""
    is_transposed: bool = False
    """Whether the matrix is (outputs, features)."""

    @property
    def names(self) -> list[str]:
        return [self.matrix, self.bias] if self.bias else [self.matrix]


class Model(RunPart):
    """Named weights and a function of them.

    By default its outputs are logits, or in regression the standardized label.
    """

    task_kinds: ClassVar[Sequence[TaskKind]] = SUPERVISED
    is_smooth: ClassVar[bool] = False
    """Whether rounding errors stay small in a long run, as they do without ReLU or dropout.

    A report then says how close the weights of two back ends are.
    """
    has_usual_loss: ClassVar[bool | None] = True
    """Whether the loss that it reports is `Model.loss`, and so can be compared with another's."""
    applies_class_weight: ClassVar[bool | None] = True
    """Whether its training loss comes from `measure`. If not, `class_weight` skips its runs."""
    rests_on: ClassVar[Mapping[str, Sequence[str]]] = {
        "has_usual_loss": ("loss", "measure", "forward"),
        "applies_class_weight": ("measure", "forward", "gradients"),
    }

    def draws_randomly(self) -> bool:
        """Return whether training uses the framework's own random numbers, as dropout does."""
        return False

    def allows_padding(self, kinds: Mapping[str, Kind]) -> bool:
        """Return whether a batch's padding changes neither its real rows' outputs nor a statistic.

        By default that is so without statistics. A batch norm that heeds the mask can say so here.
        """
        return not any(kind.endswith("statistic") for kind in kinds.values())

    def check_rows(self, columns: Mapping[str, NDArray[Any]]) -> None:
        """Raise `InputError` if it can't take some of a run's rows, such as an id out of range."""

    def init(self, data: DataSpec, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        """Draw the initial weights from `rng`. Raise `InputError` if the data doesn't fit."""
        raise NotImplementedError

    def kind(self, name: str) -> Kind:
        """Return the kind of the weight `name`."""
        return "trainable"

    def tables(self) -> Mapping[str, str]:
        """Return the weights that are only looked up by row, each with the column of row numbers.

        A client may then get just its own rows, renumbered. So use that column for nothing else.
        """
        return {}

    def weight_aliases(self) -> Mapping[str, str]:
        """Return the further names of any tied weights, each with the name that `init` gives.

        The saved weights have all the names, and the option `init` takes any of them.
        """
        return {}

    def adapters(self) -> Sequence[Adapter]:
        """Return its low-rank adapters."""
        return ()

    def hidden_units(self, data: DataSpec) -> Mapping[str, Sequence[int]]:
        """Return, for each axis of each weight, the units of the hidden layer that it runs over.

        That is 0 for any other axis. Place `i` of an axis belongs to the unit `i % units`. A model
        that answers must give what a narrower one would, if the last units' weights are 0.
        """
        return {}

    def weight_groups(self, kinds: Mapping[str, Kind]) -> Mapping[str, Sequence[str]]:
        """Return the weights' names by group, for `local=@NAME`: `head`, `batch-norm` and any more.

        By default a layer is the weights whose names agree up to the last `/`. The head is the last
        layer, in the order of `init`, and batch norm is every layer with a statistic.
        """
        layers = {name: name.rpartition("/")[0] for name in kinds if "/" in name}
        learnt = [name for name, kind in kinds.items() if not kind.endswith("statistic")]
        # A frozen weight outside any layer is a constant.
        learnt = [name for name in learnt if name in layers or kinds[name] != "frozen"]
        norms = {layers.get(name) for name, kind in kinds.items() if kind.endswith("statistic")}
        last = layers.get(learnt[-1]) if learnt else None
        return {
            HEAD: [name for name, layer in layers.items() if layer == last],
            BATCH_NORM: [name for name, layer in layers.items() if layer in norms],
        }

    def linear_head(self, ctx: Context) -> LinearHead | None:
        """Return the head, if it is one linear layer that trains and is used nowhere else.

        By default the shapes decide, and a square matrix is taken for (features, outputs).
        """
        names = self.weight_groups(ctx.kinds).get(HEAD, ())
        shapes = {n: ctx.shapes[n] for n in names if ctx.kinds[n] in ("trainable", "local")}
        biases = [name for name, shape in shapes.items() if shape == (ctx.data.outputs,)]
        others = [name for name in shapes if name not in biases[:1]]
        if len(others) != 1 or others[0] in self.weight_aliases().values():
            return None
        if len(shape := shapes[others[0]]) != 2 or ctx.data.outputs not in shape:
            return None
        return LinearHead(others[0], next(iter(biases), None), shape[1] != ctx.data.outputs)

    def apply(
        self, ctx: Context, weights: Tensors, batch: Tensors, training: bool
    ) -> tuple[Array, Tensors]:
        """Return the outputs, and the new value of each statistic. Dropout uses `batch["seed"]`."""
        raise NotImplementedError

    def loss(self, ctx: Context, outputs: Array, batch: Tensors) -> Array:
        """Return each example's loss, or each token's if the tokens have labels."""
        xp = ctx.xp
        if not ctx.data.classes:
            return xp.square(_standard_error(ctx, outputs, batch))
        axis, classes = _class_axis(ctx.data), xp.arange(ctx.data.classes, dtype=xp.int32)
        shifted = outputs - xp.max(outputs, axis=axis, keepdims=True)
        is_label = xp.expand_dims(batch["y"], axis=axis) == classes
        label_logit = xp.sum(xp.where(is_label, shifted, 0.0), axis=axis)
        return xp.log(xp.sum(xp.exp(shifted), axis=axis)) - label_logit

    def metrics(self, ctx: Context) -> Mapping[str, Callable[[Array, Tensors], Array]]:
        """Return, by name, functions from (outputs, batch) to a value for each example."""
        xp, data = ctx.xp, ctx.data

        def error(outputs: Array, batch: Tensors) -> Array:
            return data.label_scale * _standard_error(ctx, outputs, batch)

        def accuracy(outputs: Array, batch: Tensors) -> Array:
            return xp.astype(xp.argmax(outputs, axis=_class_axis(data)), xp.int32) == batch["y"]

        if data.classes:
            return {"accuracy": accuracy}
        return {
            "mae": lambda outputs, batch: xp.abs(error(outputs, batch)),
            "mse": lambda outputs, batch: xp.square(error(outputs, batch)),
            "baseline_mse": lambda outputs, batch: xp.square(
                (data.baseline or data.label_mean) - batch["y"]
            ),
        }

    def finish_metrics(self, means: Mapping[str, Any]) -> Mapping[str, Any]:
        """Turn the metrics' means, which are NumPy values, into those to report."""
        roots = {"mse": "rmse", "baseline_mse": "baseline_rmse"}
        found = {roots.get(k, k): np.sqrt(v) if k in roots else v for k, v in means.items()}
        if LOG_PERPLEXITY in found:
            with np.errstate(over="ignore"):
                found["perplexity"] = np.exp(found.pop(LOG_PERPLEXITY))
        return found

    def predictions(self, data: DataSpec, outputs: Any) -> NDArray[Any]:
        """Turn outputs, in NumPy, into each class's probability, or a number in the label's units.

        A model with its own `loss` and `metrics` must override it, since its outputs may mean
        anything.
        """
        has_own_loss = type(self).loss is not Model.loss
        if has_own_loss and type(self).metrics is not Model.metrics:
            raise NotImplementedError(
                "it has its own loss and metrics, so it needs this method too"
            )
        # In 64 bits, since sure predictions would all round to 1, and tie.
        values = np.asarray(outputs, np.float64)
        if not data.classes:
            return values.ravel() * data.label_scale + data.label_mean + data.label_offset
        if has_own_loss and (values >= 0).all() and np.allclose(values.sum(axis=1), 1, atol=1e-4):
            return values  # They are probabilities already.
        with np.errstate(invalid="ignore"):
            odds = np.exp(values - values.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def forward(
        self, ctx: Context, weights: Tensors, batch: Tensors, training: bool
    ) -> tuple[Array, Forward]:
        """Return the mean loss over the batch's real examples, with the statistics and metrics."""
        outputs, statistics = self.apply(ctx, weights, batch, training)
        metrics = self.measure(ctx.in_mode(training), outputs, batch)
        return metrics["loss"].total / metrics["loss"].examples, Forward(statistics, metrics)

    def forward_with_features(
        self, ctx: Context, weights: Tensors, batch: Tensors, training: bool
    ) -> tuple[Array, Forward, Array]:
        """Return what `forward` does, and the features: the input of the head, a row an example."""
        raise InputError(
            f"This algorithm needs the model's features. Give {type(self).__name__} the method "
            "forward_with_features."
        )

    def gradients(
        self, ctx: Context, weights: Tensors, trained: Tensors, batch: Tensors
    ) -> tuple[Tensors, Forward]:
        """Return the gradients of the batch's loss for `trained`, which override `weights`."""

        def loss(trained: Tensors) -> tuple[Array, Forward]:
            return self.forward(ctx, {**weights, **trained}, batch, training=True)

        return ctx.grad(loss, trained)

    def measure(self, ctx: Context, outputs: Array, batch: Tensors) -> dict[str, Mean]:
        """Return the loss and the metrics of some outputs, over the batch's real examples."""
        xp, mask = ctx.xp, counted(ctx, batch)
        values = {name: metric(outputs, batch) for name, metric in self.metrics(ctx).items()}
        shifted = outputs + batch[LOGIT_SHIFT] if LOGIT_SHIFT in batch else outputs
        values["loss"] = (ctx.loss.apply if ctx.loss else self.loss)(ctx, shifted, batch)
        for name, value in values.items():
            # A (batch, 1) column would broadcast against the mask, and give a wrong mean.
            if len(value.shape) != len(mask.shape):
                each = "a token" if ctx.data.has_token_labels else "an example"
                raise ValueError(f"{name} must be one value {each}, not of shape {value.shape}")
        if ctx.data.has_token_labels:
            values[LOG_PERPLEXITY] = self.loss(ctx, shifted, batch) if ctx.loss else values["loss"]
        if LOSS_WEIGHT in batch:
            values["loss"] = values["loss"] * batch[LOSS_WEIGHT]
        examples = xp.sum(mask)
        return {
            name: Mean(xp.sum(xp.astype(value, xp.float32) * mask), examples)
            for name, value in values.items()
        }

    def zero_metrics(self, ctx: Context) -> dict[str, Mean]:
        """Return the metrics of no examples, to which those of `forward` are added."""
        zero = ctx.xp.zeros((), dtype=ctx.xp.float32)
        of_tokens = [LOG_PERPLEXITY] if ctx.data.has_token_labels else []
        return {name: Mean(zero, zero) for name in ("loss", *self.metrics(ctx), *of_tokens)}


def counted(ctx: Context, batch: Tensors) -> Array:
    """Return 1 for each example that a batch's loss is the mean of, and 0 for padding.

    If the tokens have labels, each labelled token is an example.
    """
    xp, mask = ctx.xp, batch["mask"]
    if not ctx.data.has_token_labels:
        return mask
    return xp.expand_dims(mask, axis=1) * xp.astype(batch["y"] >= 0, xp.float32)


def _class_axis(data: DataSpec) -> int:
    return 2 if data.has_token_labels else 1


def _standard_error(ctx: Context, outputs: Array, batch: Tensors) -> Array:
    if tuple(outputs.shape[1:]) not in ((), (1,)):
        raise ValueError(f"regression needs one output an example, not {outputs.shape[1:]}")
    target = (batch["y"] - ctx.data.label_mean) / ctx.data.label_scale
    return ctx.xp.reshape(outputs, (-1,)) - target


class AdversarialModel(Model):
    """A generator and a discriminator, with weights named `generator/...`, `discriminator/...`."""

    task_kinds: ClassVar[Sequence[TaskKind]] = ("generation",)

    noise_size: int = option(16, "The length of the generator's normal input.", at_least=1)

    def generate(self, ctx: Context, weights: Tensors, noise: Array) -> Array:
        """Return an example, shaped like the data's, for each row of noise."""
        raise NotImplementedError

    def discriminate(self, ctx: Context, weights: Tensors, x: Array) -> Array:
        """Return one number for each example, which depends on no other example."""
        raise NotImplementedError
