"""Gradients of functions of named tensors, in a lane and in a vectorized chunk."""

import contextvars
from collections.abc import Callable

import torch

from fedreg import tree
from fedreg.protocol import Array, Tensors, Tree

is_vectorizing = contextvars.ContextVar("is_vectorizing", default=False)
"""Whether `torch.vmap` is running, under which only `torch.func` can differentiate."""
_is_nested = contextvars.ContextVar("is_nested", default=False)
# An operation without a vectorized form is looped over, which is still right.
torch._C._functorch._set_vmap_fallback_warning_enabled(False)


def grad(function: Callable[[Tensors], tuple[Array, Tree]], at: Tensors) -> tuple[Tensors, Tree]:
    """Return the gradients of a function's first result, and its second result."""
    if is_vectorizing.get():
        return _by_transform(function, at)
    is_nested = _is_nested.get()
    # New tensors, or the gradient would also follow a use of the same ones that `function` holds.
    at = tree.map(lambda x: x.view_as(x) if x.requires_grad else x.detach().requires_grad_(), at)
    token = _is_nested.set(True)
    try:
        with torch.enable_grad():
            value, rest = function(at)
    finally:
        _is_nested.reset(token)
    leaves = tree.leaves(at)
    if leaves and value.requires_grad:
        found = torch.autograd.grad(value, leaves, create_graph=is_nested, materialize_grads=True)
        found = [each.to_dense() if each.is_sparse else each for each in found]
    else:
        found = [torch.zeros_like(each) for each in leaves]
    if not is_nested:
        rest = tree.map(lambda x: x.detach() if isinstance(x, torch.Tensor) else x, rest)
    return tree.unflatten(at, found), rest


def vectorized(function: Callable[..., Tree], stacked: Tree) -> Tree:
    """Apply a function to each row of some trees, all at once."""
    results = []

    def flat(*leaves: Array) -> list[Array]:
        results.append(function(*tree.unflatten(stacked, leaves)))
        return tree.leaves(results[-1])

    token = is_vectorizing.set(True)
    try:
        found = torch.vmap(flat)(*tree.leaves(stacked))
    finally:
        is_vectorizing.reset(token)
    return tree.unflatten(results[-1], found)


def _by_transform(
    function: Callable[[Tensors], tuple[Array, Tree]], at: Tensors
) -> tuple[Tensors, Tree]:
    """`torch.func` passes only tensors, so any Python numbers in the second result go around it."""
    results = []

    def flat(leaves: list[Array]) -> tuple[Array, list[Array]]:
        value, rest = function(tree.unflatten(at, leaves))
        results.append(rest)
        return value, [each for each in tree.leaves(rest) if isinstance(each, torch.Tensor)]

    if not tree.leaves(at):
        return at, function(at)[1]
    found, tensors = torch.func.grad(flat, has_aux=True)(tree.leaves(at))
    given = iter(tensors)
    rest = tree.map(lambda x: next(given) if isinstance(x, torch.Tensor) else x, results[0])
    return tree.unflatten(at, found), rest
