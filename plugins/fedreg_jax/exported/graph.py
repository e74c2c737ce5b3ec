"""Exporting a function of PyTorch's tensors, and running the result on JAX's arrays."""

import contextlib
import io
import itertools
import logging
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from fedreg.protocol import Array, Tree
from fedreg_jax.exported.operations import OPERATIONS
from fedreg_jax.exported.values import Call, Image, Unsupported, failure, plain
from fedreg_torch import randomness

UNIFORM = 0.75
"""Without a seed, every uniform draw gives this, and dropout keeps all."""
_OF_STORAGE = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
"""Keywords that don't matter here. A result gets its type from the graph."""


class Graph:
    """A function of tensors, for arguments of one shape."""

    def __init__(self, function: Callable[..., Tree], *arguments: Tree) -> None:
        """The arguments are trees of tensors. Raise `Unsupported` if JAX can't run it."""
        tensors, structure = jax.tree.flatten(arguments)

        def forward(_: Any, *leaves: Array) -> Any:
            with _KeepingNoGrad():
                results = function(*jax.tree.unflatten(structure, leaves))
            found, self._results = jax.tree.flatten(results)
            return found

        program = _exported(type("Function", (torch.nn.Module,), {"forward": forward})(), tensors)
        program.graph.eliminate_dead_code(lambda node: node.op != "call_function")
        self.nodes = list(program.graph.nodes)
        self._constants = {}
        for spec in program.graph_signature.input_specs:
            if spec.target is not None:
                self._constants[spec.arg.name] = program.constants[spec.target].detach().numpy()
        if any(each.target for each in program.graph_signature.output_specs):
            raise Unsupported("changes a tensor that is not among its buffers")
        used = {str(n.target) for n in self.nodes if n.op == "call_function"}
        if lacked := sorted(used - OPERATIONS.keys() - {str(operator.getitem)}):
            raise Unsupported(f"uses {' and '.join(lacked[:3])}, which fedreg lacks on JAX")

    def __call__(self, *arguments: Tree, mask: Array, seed: Array | None) -> Tree:
        """Return the function's results."""
        given, draws = iter(jax.tree.leaves(arguments)), itertools.count(1)
        values: dict[Any, Any] = {}

        def uniform(shape: tuple[int, ...]) -> Array:
            if seed is None:
                return jnp.full(shape, UNIFORM)
            places = jnp.arange(np.prod(shape, dtype=int), dtype=jnp.int32).reshape(shape)
            return randomness.hashed(places, seed, next(draws))

        def keeps(shape: tuple[int, ...], share: Any) -> Array:
            return jnp.ones(shape, bool) if seed is None else uniform(shape) >= 1 - share

        for node in self.nodes:
            inputs, keywords = _filled_in([node.args, node.kwargs], values)
            like = node.meta.get("val")
            if node.op == "placeholder":
                is_constant = node.name in self._constants
                found = self._constants[node.name] if is_constant else next(given)
            elif node.op == "output":
                break
            elif node.target is operator.getitem:
                if (found := inputs[0][inputs[1]]) is None:
                    raise Unsupported(f"uses a further result of {node.args[0].target}")
            else:
                first = like[0] if isinstance(like, list | tuple) else like
                call = Call(node.target, tuple(first.shape), _dtype(first), mask, uniform, keeps)
                keywords = {k: v for k, v in keywords.items() if k not in _OF_STORAGE}
                found = OPERATIONS[str(node.target)](call, *inputs, **keywords)
            values[node] = found if isinstance(like, list | tuple) else _like(node, like, found)
        return jax.tree.unflatten(self._results, map(plain, inputs[0]))


def _exported(module: Any, tensors: list[Array]) -> Any:
    kept = torch.export.default_decompositions()
    for name in OPERATIONS:
        kept.pop(operator.attrgetter(name)(torch.ops), None)
    try:
        with _quietly(), torch.enable_grad():
            return torch.export.export(module, tuple(tensors), strict=False).run_decompositions(
                kept
            )
    except Exception as error:
        if "data-dependent" in str(error):
            raise Unsupported("chooses its steps or its shapes by the values in a batch") from error
        raise failure("in torch.export", error) from error


class _KeepingNoGrad(TorchFunctionMode):  # type: ignore[misc]
    """A graph forgets `no_grad`, so what is read under it is detached."""

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result = function(*arguments, **keywords or {})
        if isinstance(result, torch.Tensor) and not torch.is_grad_enabled():
            return result.detach()
        return result


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """PyTorch prints much about its own workings, and the whole graph if it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def _filled_in(argument: Any, values: dict[Any, Any]) -> Any:
    if isinstance(argument, list | tuple):
        return [_filled_in(each, values) for each in argument]
    if isinstance(argument, dict):
        return {name: _filled_in(each, values) for name, each in argument.items()}
    return values[argument] if isinstance(argument, torch.fx.Node) else argument


def _dtype(tensor: Any) -> Any:
    return jnp.dtype(str(tensor.dtype).removeprefix("torch.").replace("64", "32"))


def _like(node: Any, tensor: Any, value: Any) -> Any:
    """Return a value in the type that PyTorch gives it, having checked its shape."""
    is_image = isinstance(value, Image)
    array = jnp.asarray(value.last if is_image else value, _dtype(tensor))
    shape = (len(array), array.shape[-1], *array.shape[1:-1]) if is_image else array.shape
    if shape != tuple(tensor.shape):
        raise Unsupported(f"uses {node.target} in a way that fedreg lacks on JAX")
    return Image(array) if is_image else array
