"""The privacy that a run spends, and what voids its guarantee."""
