"""Telling a file's format, by how it starts or else by its name."""

import re
from pathlib import Path

from fedreg.data import split_names
from fedreg.data.checked_open import opened, reading
from fedreg.data.formats import foreign, idx
from fedreg.errors import InputError

TEXT, PARQUET, ARROW, JSON_LINES, LIBSVM = "text", "Parquet", "Arrow", "JSON Lines", "LIBSVM"
NPZ, IDX, LEAF, SQLITE, IMAGES = "NPZ", "IDX", "LEAF JSON", "TFF SQLite", "images"
TABLES = "tables"
"""The family of the first five formats, whose files may be mixed in a folder."""

_PACKED = (".gz", ".bz2", ".xz")
_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv", ".tab"], TEXT),
    **dict.fromkeys([".parquet", ".pq"], PARQUET),
    **dict.fromkeys([".feather", ".arrow"], ARROW),
    **dict.fromkeys([".jsonl", ".ndjson"], JSON_LINES),
    **dict.fromkeys([".svm", ".libsvm"], LIBSVM),
    **dict.fromkeys([".sqlite", ".lzma"], SQLITE),
    **dict.fromkeys([".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp"], IMAGES),
    **dict.fromkeys([".pgm", ".ppm"], IMAGES),
    ".npz": NPZ,
    ".idx": IDX,
}
_BY_START = {
    rb"PAR1": PARQUET,
    rb"ARROW1|\xff\xff\xff\xff": ARROW,
    rb"SQLite format 3": SQLITE,
    rb"\0\0[\x08\x09\x0b-\x0e]": IDX,
    rb"(\xef\xbb\xbf)?\s*\{\s*\"[^\n]*\}\s*\n\{": JSON_LINES,
    rb"(\xef\xbb\xbf)?(#.*\n|[-+.,\d]*\s*\n)*[-+.,\de]+([ \t]+(qid|\d+):[-+.\deE]+)+\s": LIBSVM,
}
_LOOSE = {".data": ".data", ".dat": ".data", ".txt": ".txt", "": "no suffix"}
_ABOUT_DATA = re.compile(
    r"(?i)(readme|licen[cs]e|citation|metadata|dataset_(infos?|dict))(\..*)?|state\.json|_.*"
)


def format_of(file: Path) -> str:
    """Name a file's format, or refuse it by the name of what it is."""
    start, suffix = _start_of(file), _suffix_of(file)
    if found := _by_start(start):
        return found
    if idx.is_idx_name(file) or ".idx" in file.suffixes:
        return IDX
    if suffix != ".npz" or start.startswith(foreign.LFS_POINTER):
        foreign.refuse(file, start, suffix)
    if _BY_SUFFIX.get(suffix) == IMAGES:
        raise InputError(f"{file} is one image. Name a folder that has a folder for each class.")
    return LEAF if suffix == ".json" else _BY_SUFFIX.get(suffix, TEXT)


def family_of(file: Path) -> str | None:
    """Return what a file in a folder would be read with, or None if it seems to hold no data."""
    suffix = _suffix_of(file)
    if idx.is_idx_name(file):
        return IDX
    if _ABOUT_DATA.fullmatch(file.name) and suffix not in _BY_SUFFIX:
        return None
    if not (format := _BY_SUFFIX.get(suffix)):
        start = _start_of(file)
        if suffix == ".json" and re.search(rb'"(users|user_data)"', start.replace(b"\0", b"")):
            return LEAF
        if not (format := _by_start(start)):
            loose = ".data" if suffix in split_names.SUFFIXES else _LOOSE.get(suffix)
            return foreign.data_format(start, suffix) or loose
    return TABLES if format in (TEXT, PARQUET, ARROW, JSON_LINES, LIBSVM) else format


def is_named_as_image(file: Path) -> bool:
    """Return whether a file has an image's suffix."""
    return _BY_SUFFIX.get(file.suffix.lower()) == IMAGES


def unpacked_name(file: Path) -> Path:
    """Return the path without an ending such as .gz."""
    return file.with_suffix("") if file.suffix.lower() in _PACKED else file


def stem_of(file: Path) -> str:
    """Return a file's name without its format's endings. One that names a split is spelt out."""
    name, suffix = unpacked_name(file), _suffix_of(file)
    if suffix in split_names.SUFFIXES:
        return f"{name.stem}.{split_names.SUFFIXES[suffix]}"
    return name.stem if suffix else name.name


def _suffix_of(file: Path) -> str:
    suffix = unpacked_name(file).suffix.lower()
    return "" if suffix[1:].isdigit() else suffix


def _start_of(file: Path) -> bytes:
    with reading(file, "a data"), opened(file) as stream:
        return stream.read(1 << 16)


def _by_start(start: bytes) -> str | None:
    return next((name for form, name in _BY_START.items() if re.match(form, start)), None)
