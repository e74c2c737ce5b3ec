"""A user's PyTorch loss, `loss(outputs, labels)`, as fedreg's `Loss`."""

import inspect
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from fedreg import InputError, tree
from fedreg.protocol import OTHER_OUTPUTS, Array, Context, DataSpec, Loss, Model, Tensors, Tree
from fedreg_torch import autodiff, operators
from fedreg_torch.batch_forms import label_forms

FEW_ROWS, MANY_ROWS = 5, 300
_FROM_LOGITS: dict[str, Any] = {
    "logits": lambda logits: logits,
    "probabilities": lambda logits: logits.softmax(-1),
    "log-probabilities": lambda logits: logits.log_softmax(-1),
    "logit": lambda logits: logits[:, 1] - logits[:, 0],
    "probability": lambda logits: (logits[:, 1] - logits[:, 0]).sigmoid(),
}
"""By their meaning, a network's own outputs. An algorithm may have changed the logits."""


class PlainLoss:
    """A user's loss, as a function of a model's logits, its other outputs and the labels."""

    def __init__(self, given: Any, model: Model, data: DataSpec, device: torch.device) -> None:
        """Find the first form of the arguments that it takes, and whether it goes by rows."""
        if inspect.isclass(given) or (inspect.isfunction(given) and not _needs_arguments(given)):
            given = given()
        self._function = given.to(device) if isinstance(given, torch.nn.Module) else given
        self._data, self._device = data, device
        network: Any = getattr(model, "network", None)
        self._from_logits = _FROM_LOGITS[getattr(model, "meaning", "logits")]
        own = getattr(model, "shape", (data.outputs,))
        shapes = [(1, data.outputs), (data.outputs,)] if data.has_token_labels else [own]
        joins: list[Any] = [None]
        if hasattr(network, "joined") and not data.has_token_labels:
            joins.insert(0, network.joined)
        working, failures = [], []
        for join, shape in itertools.product(joins, shapes):
            others = network.sample_others() if join else []
            for label in label_forms(data, shape[-1:]):
                self._join, self._shape, self._label, self._others = form = (
                    join,
                    shape,
                    label,
                    others,
                )
                try:
                    working.append((self._pairs_rows(), form))
                except InputError:
                    raise
                except Exception as error:
                    failures.append(error)
        if not working:
            raise failures[0]
        self._join, self._shape, self._label, self._others = max(working, key=lambda w: w[0])[1]
        self.is_by_row = self._goes_by_rows()
        if data.has_token_labels and not self.is_by_row:
            raise InputError("With a label at each token, a loss must be a plain mean over them.")

    @property
    def takes_others(self) -> bool:
        return bool(self._others)

    def of_batch(self, logits: Array, others: Sequence[Array], y: Array) -> Array:
        """Return its value, as one number."""
        outputs, labels = self._from_logits(logits).reshape(-1, *self._shape), self._label(y)
        labels = labels[:, None] if len(self._shape) == 2 else labels
        with operators.natively():
            returned = self._join(outputs, others) if self._join else outputs
            return self._function(returned, labels).float().mean()

    def of_row(self, *row: Tree) -> Array:
        """Return one row's. It gets the row twice, since `squeeze` would spoil a batch of one."""
        return self.of_batch(*tree.map(lambda each: torch.stack([each, each]), row))

    def samples(self) -> Iterator[Tree]:
        """Yield made-up batches. They have every class, repeated ones, and one has many rows."""
        data, rng = self._data, np.random.default_rng(0)
        classes = np.setdiff1d(np.arange(data.outputs), [data.pad_id] * data.has_token_labels)
        labels = [np.resize(classes[:2], FEW_ROWS)]
        labels += [np.resize(classes[n:], FEW_ROWS) for n in range(0, len(classes), FEW_ROWS - 1)]
        is_by_row = all(each.shape[:1] == (FEW_ROWS,) for each in self._others)
        for y in [*labels, *[rng.choice(classes, MANY_ROWS)] * is_by_row]:
            logits = 2 * rng.standard_normal((len(y), data.outputs), np.float32)
            y = y.astype(np.int32) if data.classes else rng.random(len(y), np.float32)
            others = [
                each[np.arange(len(y)) % FEW_ROWS] if is_by_row else each for each in self._others
            ]
            yield tree.map(lambda each: torch.as_tensor(each).to(self._device), (logits, others, y))

    def _pairs_rows(self) -> bool:
        """Return whether it matters which row has which label, as it wouldn't under broadcasting.

        Refuse a loss that can't be trained on.
        """
        batch = next(self.samples())
        with warnings.catch_warnings(), torch.enable_grad():
            warnings.filterwarnings("error", "Using a target size")
            value, again = (
                self.of_batch(*batch),
                self.of_batch(batch[0].requires_grad_(), *batch[1:]),
            )
        if value.requires_grad:
            raise InputError(
                "The loss has or reads weights of its own, which fedreg wouldn't train. Put them "
                "in the module, and return them with its outputs."
            )
        if not torch.allclose(value, again, equal_nan=True):
            raise InputError(
                "The loss gives another value when it is called again, so it keeps a state or "
                "draws random numbers. Do that in the module, or in a loop of your own."
            )
        if not (again.requires_grad or self._others):
            raise InputError("The loss has no gradient. Compute it from the outputs, in PyTorch.")
        return not torch.isclose(
            value, self.of_batch(batch[0], batch[1], batch[2].roll(1)), 1e-5, 0
        )

    def _goes_by_rows(self) -> bool:
        """Return whether a batch's loss is the mean of its rows', and those can be had at once."""
        try:
            with torch.no_grad():
                return all(
                    torch.allclose(
                        torch.vmap(self.of_row)(*each).mean(), self.of_batch(*each), 1e-5, 1e-7
                    )
                    for each in self.samples()
                )
        except Exception:  # Whole batches will do.
            return False


class AdoptedLoss(Loss):
    """A `PlainLoss` on PyTorch. A subclass runs it elsewhere."""

    plain: Any = None
    rows_mix: bool = False
    """Whether the network's other outputs depend on a batch's padding."""

    def mixes_rows(self) -> bool:
        return self.rows_mix or not self.plain.is_by_row

    def apply(self, ctx: Context, outputs: Array, batch: Tensors) -> Array:
        xp, data, y = ctx.xp, ctx.data, batch["y"]
        if data.has_token_labels:
            y = xp.reshape(xp.where(y < 0, int(not data.pad_id), y), (-1,))
        elif not data.classes:
            y = (y - data.label_mean) / data.label_scale
        others = list(batch[OTHER_OUTPUTS]) if self.plain.takes_others else []
        arguments = xp.reshape(outputs, (-1, data.outputs)), others, y
        if not self.plain.is_by_row or self.all_count_alike(ctx, batch):
            return self.of_batch(arguments) + xp.zeros_like(batch["mask"])
        return xp.reshape(self.of_rows(arguments), batch["y"].shape)

    def all_count_alike(self, ctx: Context, batch: Tensors) -> bool:
        """Return whether only the batch's mean is needed, which is quicker to get."""
        is_plain = batch.keys() <= {"x", "y", "mask", "seed", OTHER_OUTPUTS}
        is_known = ctx.device == "cpu" and not autodiff.is_vectorizing.get()
        has_rows = batch["y"].ndim == 1 and len(batch["y"]) > 1
        return is_plain and is_known and has_rows and bool((batch["mask"] == 1).all())

    def of_batch(self, arguments: Tree) -> Array:
        """As in `PlainLoss`."""
        return self.plain.of_batch(*arguments)

    def of_rows(self, arguments: Tree) -> Array:
        """Return each row's value."""
        return torch.vmap(self.plain.of_row)(*arguments)


def others_mix(model: Model, plain: PlainLoss) -> bool:
    """Return whether a row of the other outputs that a loss gets depends on the other rows."""
    if not plain.takes_others:
        return False
    network: Any = model.network  # type: ignore[attr-defined]
    x = network.probe_inputs()
    one, other = (network.sample_others(each) for each in (x, x[[0, 1, 0, 0, 0]]))
    pairs = zip(one, other, strict=True)
    return not all(a.ndim and torch.allclose(a[:2], b[:2], atol=1e-5) for a, b in pairs)


def _needs_arguments(function: Any) -> bool:
    """One that needs none makes the loss."""
    parameters = inspect.signature(function).parameters.values()
    return any(each.default is each.empty and each.kind != each.VAR_KEYWORD for each in parameters)
