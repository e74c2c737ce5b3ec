"""Finds plugins, and looks their algorithms, parts and back ends up by name."""
