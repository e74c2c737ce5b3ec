"""Four algorithms whose steps are written in JAX. Each equals its portable form."""
