"""Finding a module's scores, if it returns them in a tuple or a dict."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from fedreg import InputError
from fedreg.protocol import Array, DataSpec
from fedreg_standard.models.probing import fits

NAMES = ("logits", "out", "output", "outputs", "scores", "pred", "prediction", "predictions")
"""Those that the scores may have, the likeliest first."""


class Structure(NamedTuple):
    """What a module returns in one mode."""

    spec: Any
    leaves: Sequence[Any]
    """Those of one call, in which the scores are at `place`."""
    place: int

    def split(self, returned: Any) -> tuple[Array, list[Array]]:
        """Return the scores, and the other tensors."""
        if isinstance(returned, torch.Tensor) and len(self.leaves) == 1:
            return returned, []
        if len(leaves := pytree.tree_leaves(_opened(returned))) != len(self.leaves):
            raise InputError("The module must return equally many values in every step.")
        return leaves.pop(self.place), list(filter(torch.is_tensor, leaves))

    def joined(self, scores: Array, others: Sequence[Array]) -> Any:
        """The inverse of `split`."""
        rest = iter(others)
        leaves = [
            scores if place == self.place else next(rest) if torch.is_tensor(leaf) else leaf
            for place, leaf in enumerate(self.leaves)
        ]
        return pytree.tree_unflatten(leaves, self.spec)


def structure_of(returned: Any, rows: int, data: DataSpec, near: Array = None) -> Structure:
    """Find the scores by their name or their shape, or else as what is nearest to `near`."""
    paths, spec = pytree.tree_flatten_with_path(_opened(returned))
    leaves = [leaf.detach() if torch.is_tensor(leaf) else leaf for _, leaf in paths]
    names = [pytree.keystr(path).strip("[].'").lower() for path, _ in paths]
    places = [n for n, leaf in enumerate(leaves) if fits(getattr(leaf, "shape", ()), rows, data)]
    places = [n for n in places if leaves[n].is_floating_point()] or [0]
    if named := [n for name in NAMES for n in places if names[n] == name]:
        places = named[:1]
    if near is not None and (alike := [n for n in places if leaves[n].shape == near.shape]):
        places = [min(alike, key=lambda n: float((leaves[n] - near).abs().max()))]
    # Logits beside their softmax put the classes in the same order.
    orders = (str(leaves[n].argsort().tolist()) for n in places)
    if len(places) > 1 and (len(set(orders)) > 1 or leaves[places[0]][0].numel() == 1):
        raise InputError(
            f"The module returns {len(places)} tensors that could each be its scores. Return a "
            "dict in which the scores have the key logits, or return them alone unless "
            "self.training."
        )
    return Structure(spec, leaves or [None], places[0])


def _opened(returned: Any) -> Any:
    """An object of the user's own class can't be taken apart, but may name its scores."""
    is_whole = isinstance(returned, tuple | list | dict)
    return returned if is_whole else getattr(returned, "logits", returned)
