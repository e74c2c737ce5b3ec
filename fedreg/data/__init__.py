"""Readers for tasks to build on."""

from fedreg.data.downloads import download
from fedreg.data.idx import read_idx
from fedreg.data.npz import read_npz
from fedreg.data.ratings import read_ratings

__all__ = ["download", "read_idx", "read_npz", "read_ratings"]
