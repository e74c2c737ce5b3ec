"""Comparing an exported module with PyTorch's own, before anything is trained with it."""

import functools
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any

import jax
import numpy as np
import torch
from numpy.typing import NDArray
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from fedreg import tree
from fedreg.protocol import Array, DataSpec, Tensors
from fedreg_jax.executors.compiling import for_one_use
from fedreg_jax.exported.graph import UNIFORM, Graph
from fedreg_jax.exported.structure import MIXES_ROWS
from fedreg_jax.exported.values import Unsupported
from fedreg_torch.module_network import ModuleNetwork

ROWS, REAL_ROWS = 7, 5
TRIALS = 3
"""Rounding can tip a ReLU or a pool in one trial. A real difference shows in all of them."""
TOLERANCE, NUDGE = 1e-4, 1e-6
"""A result may be off by the first share, and by what a change of the second does in PyTorch."""
_DRAWS = {"bernoulli": 1, "randn": NormalDist().inv_cdf(UNIFORM), "rand": UNIFORM}


def require_agreement(
    training: Graph, scoring: Graph, original: ModuleNetwork, data: DataSpec
) -> None:
    """Raise `Unsupported` unless outputs, gradients and buffers are PyTorch's, padded or not.

    The graphs are of the two modes, for `ROWS` rows.
    """
    trained = [name for name, kind in original.kinds.items() if kind == "trainable"]

    @for_one_use
    def ours(weights: Tensors, x: Array, mask: Array, slopes: Array) -> Tensors:
        def loss(own: Tensors) -> tuple[Array, tuple[Array, Tensors]]:
            outputs, statistics, *_ = training(weights | own, x, mask=mask, seed=None)
            return (outputs * slopes).sum(), (outputs, statistics)

        own = {name: weights[name] for name in trained}
        gradients, (outputs, statistics) = jax.grad(loss, has_aux=True)(own)
        return _named(scoring(weights, x, mask=mask, seed=None)[0], outputs, statistics, gradients)

    def theirs(weights: Tensors, x: NDArray[Any], slopes: NDArray[Any]) -> Tensors:
        given, call = tree.map(torch.as_tensor, weights), original.plainly()
        own = {name: given[name].requires_grad_() for name in trained}
        with _Undrawn(), _WithoutHooks(), torch.enable_grad():
            scored, found = (call(given, x, mode, None) for mode in (False, True))
        require_usual_gradients(found.outputs, *found.others)
        loss = (found.outputs * torch.as_tensor(slopes)).sum()
        slope = torch.autograd.grad(loss, [*own.values()], materialize_grads=True)
        gradients = {name: each.to_dense() for name, each in zip(own, slope, strict=True)}
        results = _named(scored.outputs, found.outputs, found.statistics, gradients)
        return {name: each.detach().numpy() for name, each in results.items()}

    def differences(real: int, rng: np.random.Generator) -> Iterator[str]:
        weights, x = original.unzeroed(rng), _inputs(original, data, rng)
        mask = (np.arange(ROWS) < real).astype(np.float32)
        slopes = rng.standard_normal(training.nodes[-1].args[0][0].meta["val"].shape, np.float32)
        slopes[real:] = 0
        with jax.default_matmul_precision("highest"):  # A GPU's default is TF32.
            found = ours(weights, x, mask, slopes)
        expected = theirs(weights, x[:real], slopes[:real])
        nudged = {k: _nudged(weights[k], rng) for k in trained}
        near = functools.cache(lambda: theirs(weights | nudged, x[:real], slopes[:real]))
        gradients = [each for name, each in expected.items() if name.startswith("gradient")]
        for name, value in expected.items():
            own = np.asarray(found[name])[slice(real) if name.startswith("output") else ...]
            # A gradient may be all rounding, as that of a bias before batch norm is.
            floor = 0.01 * max(map(_size, gradients)) if name.startswith("gradient") else 0
            excess = _size(own - 1.0 * value) - TOLERANCE * max(_size(value), floor)
            if not (excess <= 0 or excess <= 3 * _size(near()[name] - 1.0 * value)):
                yield name

    def difference(real: int) -> str | None:
        for trial in range(TRIALS):
            if not (name := next(differences(real, np.random.default_rng(trial)), None)):
                break
        return name

    if difference(REAL_ROWS):
        if name := difference(ROWS):
            raise Unsupported(f"differs from PyTorch's in the {name}")
        raise Unsupported(MIXES_ROWS)
    # With statistics, no batch that is so short is trained on.
    if not any(w.ndim for k, w in original.weights.items() if original.kinds[k] == "statistic"):
        try:
            name = difference(1)
        except (ValueError, RuntimeError, IndexError) as error:
            raise Unsupported("fails in PyTorch on a batch of one row") from error
        if name:
            raise Unsupported("takes other steps for a batch of one row, which padding would hide")


def _named(scored: Array, outputs: Array, statistics: Tensors, gradients: Tensors) -> Tensors:
    return {
        "outputs for scoring": scored,
        "outputs for training": outputs,
        **{f"buffer {name}": value for name, value in statistics.items()},
        **{f"gradient of {name}": value for name, value in gradients.items()},
    }


def _inputs(network: ModuleNetwork, data: DataSpec, rng: np.random.Generator) -> NDArray[Any]:
    """Return a batch. Its texts are of several lengths."""
    shape = ROWS, *network.input_shape
    if not data.vocab_size:
        return rng.random(shape, np.float32)
    is_real = np.arange(shape[1]) <= rng.integers(shape[1], size=(ROWS, 1))
    ids = rng.integers(data.vocab_size, size=shape, dtype=np.int32)
    return np.where(is_real | (data.pad_id < 0), ids, np.int32(data.pad_id))


def _nudged(array: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    return np.asarray(array * (1 + NUDGE * rng.standard_normal(array.shape, np.float32)))


def _size(array: NDArray[Any]) -> float:
    return float(np.linalg.norm(np.ravel(array)))


def require_usual_gradients(*outputs: Array) -> None:
    """A graph has only the forward pass. A backward pass of its own may differ on other inputs."""
    waiting, seen = [each.grad_fn for each in outputs], {None}
    while waiting:
        if (node := waiting.pop()) not in seen:
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                raise Unsupported(f"has a backward pass of its own, {node.name()}")
            seen.add(node)
            waiting += [before for before, _ in node.next_functions]


class _WithoutHooks(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if function is torch.Tensor.register_hook:
            raise Unsupported("has a hook on a gradient")
        return function(*arguments, **keywords or {})


class _Undrawn(TorchDispatchMode):  # type: ignore[misc]
    """In its block, each draw gives what it does in a graph without a seed."""

    def __torch_dispatch__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result, name = function(*arguments, **keywords or {}), function.__name__
        value = next((v for start, v in _DRAWS.items() if name.startswith(start)), None)
        return result if value is None else result.fill_(value)
