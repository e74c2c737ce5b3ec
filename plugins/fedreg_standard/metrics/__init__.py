"""Scores and pictures of a generator's samples."""
