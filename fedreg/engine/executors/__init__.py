"""The loops that run a program's clients: in threads, or vectorized."""
