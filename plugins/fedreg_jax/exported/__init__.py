"""A PyTorch module on JAX: its exported graph, run by a table of operations."""
