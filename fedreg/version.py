"""The version of fedreg."""

__version__ = "0.1.0"
"""The version of fedreg that is installed."""
