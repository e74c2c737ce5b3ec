"""Telling a file's format, by how it starts or else by its name, even if fedreg doesn't read it."""

import re
from pathlib import Path
from typing import NamedTuple

from fedreg.data.checked_open import opened, reading
from fedreg.data.formats import idx
from fedreg.data.shards import SPLIT_SUFFIXES
from fedreg.errors import InputError

TEXT, PARQUET, ARROW, JSON_LINES, LIBSVM = "text", "Parquet", "Arrow", "JSON Lines", "LIBSVM"
NPZ, IDX, LEAF, SQLITE, IMAGES = "NPZ", "IDX", "LEAF JSON", "TFF SQLite", "images"
TABLES = "tables"
"""The family of the first five formats, whose files may be mixed in a folder."""
WORKBOOK = "workbook"

_LFS_POINTER = b"version https://git-lfs"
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
TABULAR = (TABLES, WORKBOOK, *_LOOSE.values())
"""The families whose files may be tables."""
_WORKBOOKS, _OLD_EXCEL = (".xlsx", ".xlsm", ".xlsb", ".ods"), b"\xd0\xcf\x11\xe0"
_SUBMISSION = re.compile(r"(?i)(sample|gender)[-_ ]?submission.*|submission[-_ ]?format.*")
"""A competition's example of an answer, whose labels are made up."""
_ABOUT_DATA = re.compile(
    r"(?i)(readme|licen[cs]e|citation|metadata|dataset_(infos?|dict))(\..*)?|state\.json|_.*"
)


class _Foreign(NamedTuple):
    """A format that fedreg doesn't read, and how to turn it into one that it does."""

    name: str
    start: bytes = b""
    suffixes: str = ""
    advice: str = "Save the data as CSV, Parquet or NPZ."


def _as_npz(module: str, load: str, x: str = 'd["x"]', y: str = 'd["y"]') -> str:
    return (
        "These lines make an NPZ of it, with your own names for the examples and the labels:\n"
        f"  import numpy as np{module and f', {module}'}\n"
        f"  d = {load}\n"
        f'  np.savez("data.npz", x_train={x}, y_train={y})'
    )


def _as_csv(load: str) -> str:
    return (
        f'These lines make a CSV of it:\n  import pandas\n  {load}.to_csv("data.csv", index=False)'
    )


_UNPACK = "Unpack it, and name the folder or the file inside."
_FOREIGN = (
    _Foreign("a Git LFS pointer", _LFS_POINTER, advice="Fetch the real file with: git lfs pull"),
    _Foreign(
        "a MATLAB 7.3 (.mat) file",
        rb"MATLAB 7\.3",
        advice=_as_npz("h5py", "h5py.File(PATH)", 'd["x"][()].T', 'np.ravel(d["y"])'),
    ),
    _Foreign(
        "a MATLAB (.mat) file",
        rb"MATLAB \d\.\d MAT",
        advice=_as_npz("scipy.io", "scipy.io.loadmat(PATH)", y='np.ravel(d["y"])'),
    ),
    _Foreign("an HDF5 file", rb"\x89HDF", advice=_as_npz("h5py", "h5py.File(PATH)")),
    _Foreign(
        "a .npy file, which holds one array only",
        rb"\x93NUMPY",
        advice=_as_npz("", "np.load(PATH)", "d", 'np.load("y.npy")'),
    ),
    _Foreign("a PyTorch file", suffixes=".pt .pth", advice=_as_npz("torch", "torch.load(PATH)")),
    _Foreign(
        "a pickle, which can run any code as it is loaded",
        rb"\x80[\x02-\x05]",
        ".pkl .pickle",
        _as_npz("pickle", 'pickle.load(open(PATH, "rb"), encoding="latin1")'),
    ),
    _Foreign("a zip archive", rb"PK\x03\x04", advice=f"{_UNPACK} An NPZ file must end in .npz."),
    _Foreign("an archive", rb"(?s).{257}ustar|7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd", advice=_UNPACK),
    _Foreign("a Stata file", suffixes=".dta", advice=_as_csv("pandas.read_stata(PATH)")),
    _Foreign("a SAS file", suffixes=".sas7bdat .xpt", advice=_as_csv("pandas.read_sas(PATH)")),
    _Foreign("an SPSS file", suffixes=".sav", advice=_as_csv("pandas.read_spss(PATH)")),
    _Foreign("an R data file", suffixes=".rds .rda .rdata", advice="Save it with write.csv."),
    _Foreign("an ARFF file", rb"(?i)(%.*\n|\s)*@relation", ".arff"),
    _Foreign("a TFRecord file", suffixes=".tfrecord .tfrecords"),
    _Foreign("an Avro or ORC file", suffixes=".avro .orc"),
    _Foreign("a medical image", suffixes=".nii .dcm"),
    _Foreign("a sound file", suffixes=".wav .mp3 .flac"),
    _Foreign(
        "a file of weights", suffixes=".safetensors", advice="Give it to init, not to --data."
    ),
)
_DOCUMENTS = (
    _Foreign(
        "a JSON array, where JSON Lines are needed",
        rb"(\xef\xbb\xbf)?\s*\[\s*[\[{]",
        advice=_as_csv("pandas.read_json(PATH)"),
    ),
    _Foreign("a web page or an XML file", rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml)"),
    _Foreign("a PDF document", rb"%PDF-"),
)
"""In a folder, these are seldom the data."""


def format_of(file: Path) -> str:
    """Name a file's format, or refuse it by the name of what it is."""
    start, suffix = _start_of(file), _suffix_of(file)
    if format := _by_start(start):
        return format
    if idx.is_idx_name(file) or ".idx" in file.suffixes:
        return IDX
    if _is_workbook(start, suffix) or start.startswith(_OLD_EXCEL):
        return WORKBOOK
    foreign = _foreign((*_FOREIGN, *_DOCUMENTS), start, suffix)
    if foreign and (suffix != ".npz" or start.startswith(_LFS_POINTER)):
        advice = foreign.advice.replace("PATH", repr(str(file)))
        raise InputError(f"{file} is {foreign.name}. fedreg doesn't read it. {advice}")
    if _BY_SUFFIX.get(suffix) == IMAGES:
        raise InputError(f"{file} is one image. Name a folder that has a folder for each class.")
    return LEAF if suffix == ".json" else _BY_SUFFIX.get(suffix, TEXT)


def family_of(file: Path) -> str | None:
    """Return what a file in a folder would be read with, or None if it seems to hold no data."""
    suffix = _suffix_of(file)
    if idx.is_idx_name(file):
        return IDX
    is_data = suffix in (*_BY_SUFFIX, *_WORKBOOKS)
    if _SUBMISSION.fullmatch(file.name) or (_ABOUT_DATA.fullmatch(file.name) and not is_data):
        return None
    if not (format := _BY_SUFFIX.get(suffix)):
        start = _start_of(file)
        if suffix == ".json" and re.search(rb'"(users|user_data)"', start.replace(b"\0", b"")):
            return LEAF
        if _is_workbook(start, suffix):
            return WORKBOOK
        if not (format := _by_start(start)):
            if foreign := _foreign(_FOREIGN, start, suffix):
                return foreign.name
            return ".data" if suffix in SPLIT_SUFFIXES else _LOOSE.get(suffix)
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
    if suffix in SPLIT_SUFFIXES:
        return f"{name.stem}.{SPLIT_SUFFIXES[suffix]}"
    return name.stem if suffix else name.name


def _suffix_of(file: Path) -> str:
    suffix = unpacked_name(file).suffix.lower()
    return "" if suffix[1:].isdigit() else suffix


def _start_of(file: Path) -> bytes:
    with reading(file, "a data"), opened(file) as stream:
        return stream.read(1 << 16)


def _is_workbook(start: bytes, suffix: str) -> bool:
    """Many programs write plain text, and call it .xls."""
    if suffix == ".xls":
        return start.startswith((_OLD_EXCEL, b"PK"))
    return suffix in _WORKBOOKS and not start.startswith(_LFS_POINTER)


def _by_start(start: bytes) -> str | None:
    return next((name for form, name in _BY_START.items() if re.match(form, start)), None)


def _foreign(formats: tuple[_Foreign, ...], start: bytes, suffix: str) -> _Foreign | None:
    for format in formats:
        if (format.start and re.match(format.start, start)) or suffix in format.suffixes.split():
            return format
    return None
