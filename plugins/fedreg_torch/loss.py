"""A user's PyTorch loss, `loss(outputs, labels)`, as fedreg's `Loss`."""

import copy
import inspect
import itertools
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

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


class Form(NamedTuple):
    """One way of giving a loss its arguments."""

    shape: tuple[int, ...]
    """That of one row's outputs. With two axes, the first is the tokens'."""
    label: Callable[[Array], Array]
    join: Any = None
    """From the scores and the other outputs to all that the module returns, if it gets that."""
    others: Sequence[Array] = ()
    """Those of a batch of `FEW_ROWS`."""


class PlainLoss:
    """A user's loss, as a function of a model's logits, its other outputs and the labels."""

    def __init__(
        self, given: Any, model: Model, data: DataSpec, labels: NDArray[Any], device: torch.device
    ) -> None:
        """Find the first form of the arguments that it takes, and whether it goes by rows."""
        if inspect.isclass(given) or (inspect.isfunction(given) and not _needs_arguments(given)):
            given = given()
        if isinstance(given, torch.nn.Module):  # The user's own must stay where it is.
            given = (given if device.type == "cpu" else copy.deepcopy(given)).to(device)
        self._function = given
        self._data, self._device, self._values = data, device, _values_of(data, labels)
        self._from_logits = _FROM_LOGITS[getattr(model, "meanings", {}).get(True, "logits")]
        working, failures = [], []
        for self._form in _forms(model, data):
            try:
                working.append((self._pairs_rows(), self._form))
            except InputError:
                raise
            except Exception as error:
                failures.append(error)
        if not working:
            raise failures[0]
        self._form = max(working, key=operator.itemgetter(0))[1]
        self.is_by_row = self._goes_by_rows()
        if data.has_token_labels and not self.is_by_row:
            raise InputError("With a label at each token, a loss must be a plain mean over them.")

    @property
    def takes_others(self) -> bool:
        return bool(self._form.others)

    def of_batch(
        self, logits: Array, others: Sequence[Array], y: Array, is_one_text: bool = False
    ) -> Array:
        """Return its value, as one number. Tokens are each a row, unless it `is_one_text`."""
        form = self._form
        outputs, labels = self._from_logits(logits).reshape(-1, *form.shape), form.label(y)
        if len(form.shape) == 2:
            outputs, labels = (
                each.transpose(0, int(is_one_text)) for each in (outputs, labels[:, None])
            )
        with operators.natively():
            returned = form.join(outputs, others) if form.join else outputs
            return self._function(returned, labels).float().mean()

    def of_row(self, *row: Tree) -> Array:
        """Return one row's. It gets the row twice, since `squeeze` would spoil a batch of one."""
        return self.of_batch(*tree.map(lambda each: torch.stack([each, each]), row))

    def samples(self) -> Iterator[Tree]:
        """Yield made-up batches. They have all the labels, and repeated ones. Some are large."""
        data, values, rng = self._data, self._values, np.random.default_rng(0)
        labels = [np.resize(values[:2], FEW_ROWS)]
        labels += [np.resize(values[n:], FEW_ROWS) for n in range(0, len(values), FEW_ROWS - 1)]
        is_by_row = all(each.shape[:1] == (FEW_ROWS,) for each in self._form.others)
        many = [(rng.choice(values, MANY_ROWS), spread) for spread in (0.2, 8, 2) if is_by_row]
        for y, spread in [*((y, 2) for y in labels), *many]:
            logits = spread * rng.standard_normal((len(y), data.outputs), np.float32)
            logits += 0 if data.classes else y[:, None]
            rows = np.arange(len(y)) % FEW_ROWS
            others = [each[rows] if is_by_row else each for each in self._form.others]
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
        if not (again.requires_grad or self._form.others):
            raise InputError("The loss has no gradient. Compute it from the outputs, in PyTorch.")
        return not torch.isclose(
            value, self.of_batch(batch[0], batch[1], batch[2].roll(1)), 1e-5, 0
        )

    def _goes_by_rows(self) -> bool:
        """Return whether a batch's loss is the mean of its rows', and those can be had at once."""
        try:
            with torch.no_grad():
                for batch in self.samples():
                    by_rows = torch.vmap(self.of_row)(*batch)
                    whole = self.of_batch(batch[0], batch[1], batch[2], self._data.has_token_labels)
                    if not (by_rows.mean() - whole).abs() <= 1e-5 * by_rows.abs().mean() + 1e-7:
                        return False
        except Exception:  # Whole batches will do.
            return False
        return True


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


def _forms(model: Model, data: DataSpec) -> Iterator[Form]:
    """Yield the likeliest first."""
    network: Any = getattr(model, "network", None)
    if data.has_token_labels:
        for shape in (1, data.outputs), (data.outputs,):
            yield from (Form(shape, label) for label in label_forms(data, shape[-1:]))
        return
    shape = getattr(model, "shape", (data.outputs,))
    wholes = [(network.joined, network.sample_others())] if hasattr(network, "joined") else []
    for whole, label in itertools.product([*wholes, ()], label_forms(data, shape)):
        yield Form(shape, label, *whole)


def _values_of(data: DataSpec, labels: NDArray[Any]) -> NDArray[Any]:
    """Return the classes, or else the commonest labels and others from all their range.

    A loss may leave out a label such as 0, or weigh the large ones more.
    """
    if data.classes:
        return np.setdiff1d(np.arange(data.classes), [data.pad_id] * data.has_token_labels).astype(
            np.int32
        )
    values, counts = np.unique(labels, return_counts=True)
    places = np.linspace(0, len(values) - 1, MANY_ROWS).astype(int)
    chosen = values[np.union1d(places, counts.argsort()[-MANY_ROWS // 10 :])]
    standardized = (
        np.random.default_rng(0).permutation(chosen) - data.label_mean
    ) / data.label_scale
    return np.asarray(standardized, np.float32)


def _needs_arguments(function: Any) -> bool:
    """One that needs none makes the loss."""
    parameters = inspect.signature(function).parameters.values()
    return any(each.default is each.empty and each.kind != each.VAR_KEYWORD for each in parameters)
