"""All randomness but dropout's, as NumPy streams keyed by (seed, purpose, round, client)."""

import contextlib
import contextvars
import enum
import random
import secrets
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

SEED_BITS = 120
"""The most that a seed may have. A secret one has them all."""


class Purpose(enum.IntEnum):
    """What a stream is for. The numbers are part of every result: never change one."""

    HOLDOUT = 1
    PARTITION = 2
    WEIGHTS = 3
    COHORT = 4
    BATCHES = 5
    STEP_NOISE = 6
    CLIENT_NOISE = 7
    TRANSFORM_NOISE = 8
    AGGREGATOR_NOISE = 9
    SERVER_NOISE = 10
    DROPOUT = 11
    TEST_PARTITION = 12
    SAMPLES = 13
    ATTACKERS = 14
    ATTACK_NOISE = 15
    CLIENT_DROPOUT = 16
    OWN_HOLDOUT = 17
    TEST_DEAL = 18
    STAGE_NOISE = 19
    DEVICES = 20
    UPDATE_STAGE_NOISE = 21
    ARRIVAL_NOISE = 22
    SERVER_ROWS = 23
    POISSON_BATCHES = 24
    STEP_KEYS = 25
    ROW_RANKS = 26
    OTHER_WEIGHTS = 27
    SHIFT = 28
    TRANSFORM = 29


class Streams:
    """The streams of one seed. Not for sharing between threads.

    Philox is a counter-based generator, so a stream is a position to jump to. That is several
    times cheaper than seeding a new generator, which a round would do for every client.
    """

    def __init__(self, seed: int, turn: int = 0) -> None:
        """An asynchronous round may sample or train a client many times, each in its `turn`."""
        self._low, self._high, self.turn = seed % 2**64, seed >> 64 << 8, turn
        self._bits = np.random.Philox(0)
        # Tuples are read several times faster than the arrays that NumPy gives.
        self._state: Any = {**self._bits.state, "buffer": (0, 0, 0, 0)}
        self._generator = np.random.Generator(self._bits)

    def at(self, purpose: Purpose, round: int = 0, client: int = 0) -> np.random.Generator:
        """Return a generator at the start of a stream. It is valid until the next call."""
        counter = 0, self.turn, round, client
        self._state["state"] = {"key": (self._low, self._high | purpose), "counter": counter}
        self._bits.state = self._state
        return self._generator


_global_generators = threading.RLock()
_is_unrepeatable = contextvars.ContextVar("is_unrepeatable", default=False)


@contextlib.contextmanager
def unrepeatable() -> Iterator[None]:
    """Have `globally_seeded` ask the operating system instead. A user's code may draw noise."""
    token = _is_unrepeatable.set(True)
    try:
        yield
    finally:
        _is_unrepeatable.reset(token)


@contextlib.contextmanager
def globally_seeded(seed: int) -> Iterator[None]:
    """Seed `random`, NumPy and any imported PyTorch for a block, in which a user's code draws.

    The seed has 32 bits. Only one thread at a time is in such a block.
    """
    given = None if _is_unrepeatable.get() else seed
    with _global_generators, contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(given)
        np.random.seed(given)  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            for generator in (torch.default_generator, *torch.cuda.default_generators[:1]):
                stack.callback(generator.set_state, generator.get_state())
                generator.manual_seed(secrets.randbits(63) if given is None else given)
        yield


def one_seed(words: Any) -> int:
    """Return 32 bits that depend on all of some whole numbers."""
    return int(np.random.SeedSequence(words).generate_state(1)[0])
