"""What a graph's shapes and types show for all inputs, where a few trials could miss it."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import torch

from fedreg_jax.exported.graph import Graph
from fedreg_jax.exported.values import Unsupported

MIXES_ROWS = "mixes a batch's rows outside batch norm, so padding would count"


def require_alike(one: Graph, other: Graph) -> None:
    """Refuse a module unless its graphs for two sizes of batch do the same to each row."""
    (steps, sizes), (other_steps, other_sizes) = _outline(one), _outline(other)
    if steps != other_steps:
        raise Unsupported("takes other steps for another size of batch, which padding would change")
    if sizes != other_sizes:
        raise Unsupported(MIXES_ROWS)


def require_32_bits(graph: Graph) -> None:
    """Refuse a module that may need 64 bits for what it computes from a batch."""
    masks = set()
    for node, value in _of_the_batch(graph):
        name, first = str(node.target), next(iter(node.all_input_nodes), None)
        if value.dtype is torch.bool or (first in masks and name.startswith(_KEEP_VALUES)):
            masks.add(node)
        may_overflow = name.startswith(("aten.mul", "aten.pow")) and masks.isdisjoint(node.args)
        if value.dtype is torch.float64 or (value.dtype is torch.int64 and may_overflow):
            raise Unsupported(f"computes in {value.dtype}, where fedreg has 32 bits on JAX")


_KEEP_VALUES = "aten._to_copy", "aten.clone", "aten.view", "aten.unsqueeze", "aten.expand"


def _outline(graph: Graph) -> tuple[list[Any], list[Fraction]]:
    """Return the operations with any constants, and the size for each row of the batch's values."""
    steps = [
        (node.target, [each for each in node.args if isinstance(each, int | float)])
        if torch.Tag.pointwise in getattr(node.target, "tags", ())
        else node.target
        for node in graph.nodes
        if node.op == "call_function"
    ]
    values = [value for _, value in _of_the_batch(graph)]
    return steps, [Fraction(each.numel(), len(values[0])) for each in values]


def _of_the_batch(graph: Graph) -> Iterator[tuple[Any, Any]]:
    """Yield the batch, which is the last input, and each tensor that is computed from it.

    Batch norm's statistics are left out, since they heed the mask.
    """
    found = {[node for node in graph.nodes if node.op == "placeholder"][-1]}
    for node in graph.nodes:
        sources = node.all_input_nodes
        is_statistic = sources and "batch_norm" in str(sources[0].target) and node.args[1]
        if node in found or not (is_statistic or found.isdisjoint(sources)):
            found.add(node)
            if isinstance(value := node.meta.get("val"), torch.Tensor) and node.op != "output":
                yield node, value
