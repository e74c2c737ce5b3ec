"""Nested dicts, tuples and lists of arrays, for code that can't import a framework's own tools."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

__all__ = ["by_rows", "leaves", "map", "unflatten"]


def map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `function` to matching leaves. Dicts are visited in key order; None is no leaf."""
    kind: type = type(tree)
    if _is_leaf(kind):
        return function(tree, *others)
    if isinstance(tree, Mapping):
        for other in others:
            if not isinstance(other, Mapping) or other.keys() != tree.keys():
                raise ValueError(f"expected {_outline(tree)}, found {_outline(other)}")
        return {key: map(function, tree[key], *(o[key] for o in others)) for key in sorted(tree)}
    if isinstance(tree, tuple | list):
        for other in others:
            if not isinstance(other, tuple | list) or len(other) != len(tree):
                raise ValueError(f"expected {_outline(tree)}, found {_outline(other)}")
        items = [map(function, *group) for group in zip(tree, *others, strict=True)]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return None


@functools.lru_cache(maxsize=256)
def _is_leaf(kind: Any) -> bool:
    """Asking for an abstract class is slow, and an eager engine maps trees in every step."""
    return not issubclass(kind, Mapping | tuple | list | None)


def leaves(tree: Any) -> list[Any]:
    """Return the leaves in the order that `map` visits them."""
    found: list[Any] = []
    map(found.append, tree)
    return found


def unflatten(like: Any, values: Iterable[Any]) -> Any:
    """Return a tree shaped as `like`, holding `values`: the inverse of `leaves`."""
    remaining = iter(values)
    return map(lambda _: next(remaining), like)


def by_rows(function: Callable[..., Any], stacked: Any, stack: Callable[[Any], Any]) -> Any:
    """Call a function with each row of some trees, and `stack` its results: `vmap` as a loop."""
    count = leaves(stacked)[0].shape[0]
    results = [function(*map(operator.itemgetter(row), stacked)) for row in range(count)]
    return map(lambda *each: stack(each), *results)


def _outline(node: Any) -> str:
    if isinstance(node, Mapping):
        return f"the keys {sorted(node)}"
    return f"{len(node)} items" if isinstance(node, tuple | list) else "a single value"
