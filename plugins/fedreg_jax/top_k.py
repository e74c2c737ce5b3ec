"""Finding the entries of largest magnitude. On a CPU, XLA's own top-k is several times slower."""

import jax
import jax.numpy as jnp

from fedreg.protocol import Array, Tree

FOLD = 16
"""XLA reduces slowly on a CPU, so a count first adds so many rows elementwise."""


def largest(values: Array, count: int) -> Array:
    """Return whether each entry is among them. It takes only passes that count."""
    size = len(values)
    magnitudes = jnp.pad(jnp.abs(values).astype(jnp.float32), (0, -size % FOLD))

    def goes_on(carry: Tree) -> Array:
        bit, _, passing = carry
        return (bit >= 0) & (passing != count)

    def step(carry: Tree) -> Tree:
        # Positive floats are in the order of their bits, so the threshold's are found one by one.
        bit, bits, passing = carry
        higher = bits | (1 << bit)
        found = _count_from(magnitudes, higher.view(jnp.float32))
        is_enough = found >= count
        return bit - 1, jnp.where(is_enough, higher, bits), jnp.where(is_enough, found, passing)

    start = jnp.int32(30), jnp.int32(0), jnp.int32(size)
    _, bits, passing = jax.lax.while_loop(goes_on, step, start)
    threshold, real = bits.view(jnp.float32), magnitudes[:size]

    def last_tie() -> Array:
        room = count - jnp.sum(real > threshold)
        return jnp.argmax(jnp.cumsum(real == threshold) >= room).astype(jnp.int32)

    last = jax.lax.cond(passing == count, lambda: jnp.int32(size), last_tie)
    return (real > threshold) | ((real == threshold) & (jnp.arange(size) <= last))


def _count_from(magnitudes: Array, threshold: Array) -> Array:
    return jnp.sum(
        sum((row >= threshold).astype(jnp.int32) for row in magnitudes.reshape(FOLD, -1))
    )
