"""The seeds of a run's cohorts and noise, which a private run keeps secret."""

import hmac
from collections.abc import Callable
from typing import NamedTuple

from fedreg.config.run_config import RunConfig
from fedreg.data import cache
from fedreg.protocol import Task
from fedreg.streams import SEED_BITS


class Seeds(NamedTuple):
    """Those of two of a run's streams."""

    cohorts: int
    noise: int


def is_secret(config: RunConfig, task: Task) -> bool:
    """Return whether a run's `Seeds` come from the user's secret."""
    is_private = task.unpooled or config.private
    return bool(is_private) and not task.is_public and config.run.noise_seed is None


def seeds_of(config: RunConfig, task: Task, seed: int, identity: Callable[[], str]) -> Seeds:
    """Return a run's seeds. `identity` gives what sets it apart from any other run.

    The rows of a table share their cohorts. But no two secret runs share their noise, or the
    difference of their weights would have none.
    """
    if not is_secret(config, task):
        public = seed + ((config.run.noise_seed or 0) << 64)
        return Seeds(public, public)
    secret = cache.secret()

    def derived(text: str) -> int:
        return int.from_bytes(hmac.digest(secret, text.encode(), "sha256")[: SEED_BITS // 8])

    return Seeds(derived(f"cohorts {seed}"), derived(f"noise {seed} {identity()}"))
