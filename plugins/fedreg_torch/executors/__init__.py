"""The loops that run a round in PyTorch."""
