"""Finding the entries of largest magnitude. On a CPU, XLA's own top-k is slow for a large k."""

import jax
import jax.numpy as jnp

from fedreg.protocol import Array, Tree


def largest(values: Array, count: int) -> Array:
    """Return whether each entry is among them. Only counting passes over the values are needed."""
    magnitudes = jnp.abs(values).astype(jnp.float32)

    def goes_on(carry: Tree) -> Array:
        bit, _, above = carry
        return (bit >= 0) & (above != count)

    def step(carry: Tree) -> Tree:
        # Positive floats are in the order of their bits, so the threshold's are found one by one.
        bit, bits, above = carry
        higher = bits | (1 << bit)
        found = jnp.sum(magnitudes >= higher.view(jnp.float32), dtype=jnp.int32)
        return bit - 1, *jax.lax.cond(
            found >= count, lambda: (higher, found), lambda: (bits, above)
        )

    start = jnp.int32(30), jnp.int32(0), jnp.int32(len(values))
    _, bits, above = jax.lax.while_loop(goes_on, step, start)
    threshold = bits.view(jnp.float32)

    def last_tie() -> Array:
        room = count - jnp.sum(magnitudes > threshold)
        return jnp.argmax(jnp.cumsum(magnitudes == threshold) >= room).astype(jnp.int32)

    last = jax.lax.cond(above == count, lambda: jnp.int32(len(values)), last_tie)
    is_early = jnp.arange(len(values)) <= last
    return (magnitudes > threshold) | ((magnitudes == threshold) & is_early)
