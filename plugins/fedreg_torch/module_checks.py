"""Refusing a module that would not train here as it does in plain PyTorch."""

import contextlib
import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fedreg import InputError
from fedreg.protocol import Array, Tensors
from fedreg_standard.models.own_network import Network


def require_purity(network: Network, weights: Tensors, x: Array, seed: Array) -> None:
    """Refuse a module that changes the weights it is given, or that trains others."""
    if getattr(network(weights, x, seed).outputs, "requires_grad", False):
        raise InputError(
            "The module reads a parameter from a plain list or attribute, where fedreg can't "
            "replace it. Keep such parameters in an nn.ParameterList."
        )
    # So large that a limit on their size or norm would show.
    large = {k: 100 * weights[k] + 10 for k, kind in network.kinds.items() if kind == "trainable"}
    given = {name: each.clone() for name, each in large.items()}
    with contextlib.suppress(ValueError, RuntimeError, AssertionError), torch.no_grad():
        network({**weights, **given}, x, seed)
    for name, each in large.items():
        if not given[name].equal(each):
            raise InputError(f"The module changes {name}, but only gradients may move it.")


def require_plain_step(
    network: Network,
    module: Any,
    plain_outputs: Callable[[Tensors, Array, Array], Array],
    weights: Tensors,
    x: Array,
    seed: Array,
) -> None:
    """Refuse a module whose step here isn't plain PyTorch's, or doesn't repeat."""
    names = [name for name, kind in network.kinds.items() if kind == "trainable"]
    trained = {name: weights[name].detach().clone().requires_grad_() for name in names}
    numbers = []
    with torch.enable_grad():
        outputs = network({**weights, **trained}, x, seed).outputs
        if not getattr(outputs, "requires_grad", False):
            return  # `wrap` will say what is wrong with them.
        ours = torch.autograd.grad(_loss(outputs), [*trained.values()], materialize_grads=True)
        for _ in range(2):
            module.zero_grad()
            _loss(plain_outputs(weights, x, seed)).backward()
            numbers.append(_plain_numbers(module))
    theirs = [module.get_parameter(name).grad for name in names]
    module.zero_grad()
    for name in (name for name, value in numbers[1].items() if numbers[0].get(name) != value):
        raise InputError(
            f"The module's attribute {name} changes with each step, so it would carry over "
            "from client to client. Keep it in a buffer, with register_buffer."
        )
    scale = max(float(each.to_dense().abs().nan_to_num().max()) for each in ours if each.numel())
    for name, one, other in zip(names, ours, theirs, strict=True):
        other = torch.zeros_like(one) if other is None else other
        if not torch.allclose(one.to_dense(), other.to_dense(), 1e-3, 1e-4 * scale, True):
            raise InputError(
                f"The gradient of {name} differs from plain PyTorch's. fedreg doesn't call a "
                "parameter's hooks, and a step must depend only on the weights and the batch. "
                "To mask a weight, multiply it by the mask in forward."
            )


class RefusingCheckpoints(TorchFunctionMode):  # type: ignore[misc]
    """Such a module runs again in the backward pass, when it no longer holds a client's weights."""

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        callers = (
            frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe())
        )
        if "torch.utils.checkpoint" in callers:
            raise InputError(
                "fedreg can't train a module with gradient checkpointing. Turn it off."
            )
        return function(*arguments, **keywords or {})


def _loss(outputs: Array) -> Array:
    return outputs.float().sin().sum()


def _plain_numbers(module: Any) -> dict[str, Any]:
    """Return the attributes that are single numbers, of a module and of all inside it."""
    return {
        f"{path}.{name}".lstrip("."): repr(value)
        for path, each in module.named_modules()
        for name, value in vars(each).items()
        if isinstance(value, int | float) or (isinstance(value, torch.Tensor) and not value.ndim)
    }
