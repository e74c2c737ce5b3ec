"""Which way each array of an update takes to the server."""

from collections.abc import Mapping
from typing import Any

from fedreg.protocol import Channel
from fedreg.protocol.records import DELTA, EXTRAS, channel_of

_USUAL = Channel(combined=True)


class Channels:
    """A client update's declarations. Each method picks some arrays, or specs, of an update."""

    def __init__(self, declared: Mapping[str, Channel]) -> None:
        self._declared = dict(declared)
        for name, each in declared.items():
            if not (each.combined or each.summed or each.stacked):
                raise ValueError(f"the channel {name!r} must be combined, summed or stacked")
        self.has_stacks = any(each.stacked for each in declared.values())

    def require_among(self, update: Mapping[str, Any]) -> None:
        """Raise if a declared channel is empty, since its name may be misspelt."""
        if unused := self._declared.keys() - {DELTA, *map(channel_of, update)}:
            raise ValueError(f"end sends nothing in the channel {min(unused)!r}")

    def combined(self, update: Mapping[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in update.items() if self._of(k).combined}

    def summed(self, update: Mapping[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in update.items() if self._of(k).summed}

    def stacked(self, update: Mapping[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in update.items() if self._of(k).stacked}

    def charged(self, update: Mapping[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in update.items() if not self._of(k).is_free}

    def exposed(self, update: Mapping[str, Any]) -> dict[str, Any]:
        """Pick what an attack changes, and by default a compressor: the delta, and the combined."""
        return {k: v for k, v in update.items() if self._of(k).combined or channel_of(k) == DELTA}

    def _of(self, name: str) -> Channel:
        return self._declared.get(channel_of(name), _USUAL)


def as_sent(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Return some of an update's arrays under the names that the client gave them."""
    found = {name.removeprefix(EXTRAS): value for name, value in arrays.items()}
    if len(found) < len(arrays):
        raise ValueError("an extra that is summed or stacked can't have a weight's name")
    return found
