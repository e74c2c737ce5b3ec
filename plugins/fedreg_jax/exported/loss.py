"""A user's PyTorch loss, in JAX."""

import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import torch

from fedreg import tree
from fedreg.engine import BelongsElsewhere
from fedreg.protocol import Array, Context, DataSpec, Loss, Model, Tensors, Tree
from fedreg_jax.executors.compiling import for_one_use
from fedreg_jax.exported.comparison import TOLERANCE, require_usual_gradients
from fedreg_jax.exported.graph import Graph
from fedreg_jax.exported.network import exporting
from fedreg_jax.exported.structure import require_32_bits
from fedreg_jax.exported.values import Unsupported, failure
from fedreg_torch.loss import AdoptedLoss, PlainLoss, others_mix


class ExportedLoss(AdoptedLoss):
    """One that goes by rows has a single graph. Any other has one for each size of batch."""

    home: ClassVar[str] = "torch"
    graphs: Any = None

    def all_count_alike(self, ctx: Context, batch: Tensors) -> bool:
        return False

    def of_batch(self, arguments: Tree) -> Array:
        return self._exported("of_batch", *arguments)

    def of_rows(self, arguments: Tree) -> Array:
        return jax.vmap(functools.partial(self._exported, "of_row"))(*arguments)

    def _exported(self, method: str, *arguments: Tree) -> Array:
        zeros = tree.map(lambda each: torch.as_tensor(np.zeros(each.shape, each.dtype)), arguments)
        with exporting:
            if (key := (method, repr(tree.map(np.shape, zeros)))) not in self.graphs:
                self.graphs[key] = Graph(getattr(self.plain, method), *zeros)
                require_32_bits(self.graphs[key])
        return self.graphs[key](*arguments, mask=jnp.ones(1), seed=None)


def adopt(given: Any, model: Model, data: DataSpec, labels: Array) -> Loss:
    """Return a loss for JAX, if its values and its gradients are PyTorch's."""
    plain = PlainLoss(given, model, data, labels, torch.device("cpu"))
    loss = ExportedLoss(plain=plain, rows_mix=others_mix(model, plain), graphs={})
    try:
        first, *rest = plain.samples()
        for batch in first, rest[-1]:
            _require_agreement(loss, *batch)
    except Exception as error:
        reason = error if isinstance(error, Unsupported) else failure("on JAX", error)
        raise BelongsElsewhere(str(reason), loss.home) from error
    return loss


def _require_agreement(loss: ExportedLoss, logits: Array, others: list[Array], y: Array) -> None:
    @for_one_use
    @functools.partial(jax.value_and_grad, allow_int=True)
    def ours(outputs: Tree, y: Array) -> Array:
        method = loss.of_rows if loss.plain.is_by_row else loss.of_batch
        return method((*outputs, y)).mean()

    with jax.default_matmul_precision("highest"):  # A GPU's default is TF32.
        value, gradients = ours(
            *tree.map(lambda each: jnp.asarray(each.numpy()), ((logits, others), y))
        )
    pairs = zip([logits, *others], tree.leaves(gradients), strict=True)
    floats = [(each.requires_grad_(), slope) for each, slope in pairs if each.is_floating_point()]
    with torch.enable_grad():
        expected = loss.plain.of_batch(logits, others, y)
    require_usual_gradients(expected)
    slopes = torch.autograd.grad(expected, [each for each, _ in floats], materialize_grads=True)
    for one, other in zip(
        [value, *(s for _, s in floats)], [expected.detach(), *slopes], strict=True
    ):
        if not np.linalg.norm(one - other.numpy()) <= TOLERANCE * np.linalg.norm(other) + 1e-7:
            raise Unsupported("differs from PyTorch's")
