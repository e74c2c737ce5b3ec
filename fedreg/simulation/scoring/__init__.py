"""Scoring a run's models on the test rows, or by their samples."""
