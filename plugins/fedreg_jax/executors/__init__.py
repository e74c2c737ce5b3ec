"""The loops that run a round in JAX."""
