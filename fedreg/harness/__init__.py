"""Turns a study into runs, trains them in worker processes, and saves their results."""
