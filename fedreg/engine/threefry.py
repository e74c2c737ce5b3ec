"""Random numbers from a key, in any back end's own operations, and so the same on them all.

The generator is Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011). Its words are
int32 here, since not every framework computes with unsigned ones.
"""

from collections.abc import Callable

from fedreg.protocol import Array

PARITY = 0x1BD11BDA
ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


def random_bits(places: Array, key: Array, shifted: Callable[[Array, int], Array]) -> Array:
    """Return 32 bits for each place. The key has two words, and `shifted` is `>>`."""
    words = key[:1], key[1:], key[:1] ^ key[1:] ^ PARITY
    high, low = words[0], places + words[1]
    for group in range(1, 6):
        for turn in ROTATIONS[(group - 1) % 2]:
            high = high + low
            low = (low * 2**turn ^ (shifted(low, 32 - turn) & (2**turn - 1))) ^ high
        high, low = high + words[group % 3], low + (words[(group + 1) % 3] + group)
    return high ^ low
