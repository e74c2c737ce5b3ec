"""Reads saved results, and presents them."""
