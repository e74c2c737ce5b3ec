"""FedAvg's step, written in PyTorch. It equals its portable form, which the others use."""
