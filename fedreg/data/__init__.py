"""Readers for tasks to build on."""

from fedreg.data.cache import cache_folder, download
from fedreg.data.file_task import FileTask
from fedreg.data.formats.idx import read_idx
from fedreg.data.ratings import read_ratings
from fedreg.data.text.task import TextTask
from fedreg.data.text.tokenizers import Tokenizer

__all__ = [
    "FileTask",
    "TextTask",
    "Tokenizer",
    "cache_folder",
    "download",
    "read_idx",
    "read_ratings",
]
