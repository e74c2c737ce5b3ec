"""Names for a Keras model's weights that are the same on every build.

Keras numbers layers across all the models of a process. Here they are counted within their parent.
"""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import Any


def named_weights(model: Any) -> dict[str, Any]:
    """Return the model's variables under names such as `dense0/kernel`."""
    named: dict[str, Any] = {}
    seen = set()
    for name, variable in _walk(model, ""):
        if id(variable) not in seen:
            seen.add(id(variable))
            while name in named:
                name += "_"
            named[name] = variable
    return named


def _walk(layer: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    children = layer._flatten_layers(include_self=False, recursive=False)
    theirs = {id(variable) for child in children for variable in child.weights}
    own = [variable for variable in layer.weights if id(variable) not in theirs]
    for name, variable in zip(_renumbered(own), own, strict=True):
        yield prefix + name, variable
    for name, child in zip(_renumbered(children), children, strict=True):
        yield from _walk(child, f"{prefix}{name}/")


def _renumbered(objects: Sequence[Any]) -> Iterator[str]:
    """Keep the names that the user gave, and count afresh those that Keras made from a class's."""
    counts: collections.Counter[str] = collections.Counter()
    for each in objects:
        letters = re.sub(r"[\W_]", "", type(each).__name__).lower()
        stems = (each.name, re.sub(r"_\d+$", "", each.name))
        if stem := next((stem for stem in stems if stem.replace("_", "") == letters), None):
            yield f"{stem}{counts[stem]}"
            counts[stem] += 1
        else:
            yield each.name
