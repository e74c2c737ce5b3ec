"""Finds plugins, looks their parts up by name, and gives each option to its part."""
