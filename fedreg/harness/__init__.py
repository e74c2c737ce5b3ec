"""Turns a study into runs, and runs them in worker processes."""
