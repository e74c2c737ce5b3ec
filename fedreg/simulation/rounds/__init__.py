"""Driving rounds: who is called, how long each takes, and what a round adds to the state."""
